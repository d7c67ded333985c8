package inspect

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/internal/timestamp"
)

const (
	// enoughTraffic is how many records make a window wide enough.
	enoughTraffic = 10_000
	// checkedBefore is how many offsets before a window have their timestamps
	// checked. One is too few, since it may hold a transaction's marker.
	checkedBefore = 16
	// clockSlack is how far a writer's clock may be ahead of ours and still start a window.
	clockSlack = time.Minute
)

var errOddTimestamp = errors.New("a record's timestamp is not the time when it was written")

// window returns each partition's offsets in one stretch of time, and its start.
// It returns errOddTimestamp if a record that decides where the window starts has no real time.
func (c *Conn) window(ctx context.Context, log *topicLog, since time.Time) ([]span, time.Time, error) {
	starts := []time.Time{since}
	if now := time.Now(); since.IsZero() {
		starts = []time.Time{now.Add(-time.Hour), now.AddDate(0, 0, -1), now.AddDate(0, 0, -7), {}}
	}
	var spans []span
	var err error
	for _, since = range starts {
		if spans, err = c.spansSince(ctx, log, since); err != nil {
			return nil, since, err
		}
		if totalSize(spans) >= enoughTraffic {
			break
		}
	}

	// Retention by size keeps less time of a busy partition than of a quiet one,
	// which would hide the skew. So the window starts where the busy ones do.
	var largest int64
	for _, s := range spans {
		largest = max(largest, s.size())
	}
	kept := since
	for p, s := range spans {
		if s.from == 0 || s.from > log.spans[p].from || s.size() < largest/4 {
			continue
		}
		first, err := c.first(ctx, log, int32(p), s)
		if err != nil {
			return nil, since, err
		}
		if first == nil {
			continue
		}
		// A start in the future would leave out what the other partitions hold.
		if !timestamp.Plausible(first.Timestamp) || time.Until(first.Timestamp) > clockSlack {
			return nil, since, errOddTimestamp
		}
		if first.Timestamp.After(kept) {
			kept = first.Timestamp
		}
	}
	if kept.After(since) {
		if spans, err = c.spansSince(ctx, log, kept); err != nil {
			return nil, kept, err
		}
	}
	if kept.UnixMilli() > 0 {
		err = c.checkStarts(ctx, log, spans)
	}
	return spans, kept, err
}

// checkStarts looks at the records on both sides of each span's start. A broker
// starts at the first record whose timestamp is late enough, so it passes over
// recent records stamped -1, 0 or in seconds, and stops early at an old one that
// is stamped in the future. Either makes a partition's load wrong.
func (c *Conn) checkStarts(ctx context.Context, log *topicLog, spans []span) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for p, s := range spans {
		reads.Go(func() error {
			err := c.read(ctx, log, int32(p), span{max(s.from-checkedBefore, log.spans[p].from), s.to}, func(r *kgo.Record) error {
				switch {
				case !timestamp.Plausible(r.Timestamp):
					return errOddTimestamp
				case r.Offset >= s.from:
					return errEnough
				}
				return nil
			})
			if errors.Is(err, kerr.OffsetOutOfRange) {
				return nil // Retention has just taken these records.
			}
			return err
		})
	}
	return reads.Wait()
}

func (c *Conn) spansSince(ctx context.Context, log *topicLog, since time.Time) ([]span, error) {
	if since.UnixMilli() <= 0 {
		return log.spans, nil
	}
	starts, err := log.offsets(c.admin.ListOffsetsAfterMilli(ctx, since.UnixMilli(), log.name))
	if err != nil {
		return nil, err
	}
	spans := make([]span, len(starts))
	for p, whole := range log.spans {
		spans[p] = span{max(starts[p], whole.from), whole.to}
	}
	return spans, nil
}

// first returns the first record of a span, or nil if it has none.
func (c *Conn) first(ctx context.Context, log *topicLog, partition int32, s span) (first *kgo.Record, err error) {
	err = c.read(ctx, log, partition, s, func(r *kgo.Record) error {
		first = r
		return errEnough
	})
	return first, err
}
