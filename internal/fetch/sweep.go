package fetch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"
)

const (
	// sweepReaders is more than one so that a broker that hangs does not stop the others' partitions.
	sweepReaders = 3
	sweepTimeout = 15 * time.Second
	sweepPause   = 100 * time.Millisecond // after a failure
)

// Want is a request to read a partition back from an offset.
type Want struct {
	Partition
	From int64
	// Deliver is called once, with all that the log holds from From up to next.
	// After a failure, next is From.
	Deliver func(next int64, records []*kgo.Record)
}

// Sweeper reads parked keys' records back from the log.
type Sweeper struct {
	Log    *slog.Logger
	Group  string
	Budget int64 // for all its decoded fetches

	Bytes      atomic.Int64 // read again, as stored
	DataLosses atomic.Int64
}

// Run serves what next asks for, until that returns an error.
func (s *Sweeper) Run(ctx context.Context, cl *kgo.Client, next func(context.Context) (Want, error)) {
	complaints := rate.Sometimes{Interval: 15 * time.Second}
	var readers sync.WaitGroup
	defer readers.Wait()
	for range sweepReaders {
		readers.Go(func() {
			size := Size{Budget: s.Budget / sweepReaders}
			for want, err := next(ctx); err == nil; want, err = next(ctx) {
				stretch, err := s.read(ctx, cl, &size, want)
				if err != nil && ctx.Err() == nil {
					complaints.Do(func() {
						s.Log.Warn("cannot read a parked key's records; trying again",
							"topic", want.Topic, "partition", want.Index, "offset", want.From, "error", err)
					})
					select {
					case <-time.After(sweepPause):
					case <-ctx.Done():
					}
				}
				want.Deliver(max(want.From, stretch.Next), stretch.Records)
			}
		})
	}
}

func (s *Sweeper) read(ctx context.Context, cl *kgo.Client, size *Size, want Want) (Stretch, error) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	stretch, err := Once(ctx, cl, size, want.Partition, want.From)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return s.skipDeleted(ctx, cl, want)
	}
	s.Bytes.Add(int64(stretch.WireBytes))
	for _, r := range stretch.Records {
		markOthersReplay(r, s.Group)
	}
	return stretch, err
}

// skipDeleted moves past records that retention has taken.
func (s *Sweeper) skipDeleted(ctx context.Context, cl *kgo.Client, want Want) (Stretch, error) {
	starts, err := kadm.NewClient(cl).ListStartOffsets(ctx, want.Topic)
	start, ok := starts.Lookup(want.Topic, want.Index)
	if !ok || start.Err != nil || start.Offset <= want.From {
		return Stretch{}, errors.Join(fmt.Errorf("offset %d is not in the log", want.From), err, start.Err)
	}
	s.DataLosses.Add(1)
	s.Log.Error("data loss: a parked key's records were deleted before they were handled, and it goes on from what is left: "+
		"raise the topic's retention, or mend the key sooner",
		"topic", want.Topic, "partition", want.Index, "from", want.From, "to", start.Offset)
	return Stretch{Next: start.Offset}, nil
}
