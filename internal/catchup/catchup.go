// Package catchup reads parked keys' records from the log again. One reader
// serves every parked key, on connections apart from the group's, and sends
// plain fetch requests so that it reads nothing ahead.
package catchup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/sched"
)

const (
	fetchTimeout = 15 * time.Second
	retryWait    = 100 * time.Millisecond
)

// Reader refills a scheduler's parked keys.
type Reader struct {
	Log  *slog.Logger
	Size client.FetchSize

	Bytes      atomic.Int64 // read again, as stored
	DataLosses atomic.Int64
}

// Run serves s until ctx ends.
func (r *Reader) Run(ctx context.Context, cl *kgo.Client, s *sched.Scheduler) {
	complain := rate.Sometimes{Interval: 15 * time.Second}
	decompressor := kgo.DefaultDecompressor()
	failing := map[string]bool{} // by partition
	for {
		want, err := s.NextRefill(ctx)
		if err != nil {
			return
		}
		at, metadataAge := fmt.Sprint(want.Topic, "/", want.Index), time.Minute
		if failing[at] {
			metadataAge = time.Millisecond
		}
		if err = r.refill(ctx, cl, decompressor, want, metadataAge); err == nil || ctx.Err() != nil {
			delete(failing, at)
			continue
		}
		if !failing[at] { // its leader may just have moved
			failing[at] = true
			continue
		}
		complain.Do(func() {
			r.Log.Warn("cannot read a parked key's records; trying again", "topic", want.Topic, "partition", want.Index, "offset", want.From, "error", err)
		})
		select {
		case <-time.After(retryWait):
		case <-ctx.Done():
		}
	}
}

func (r *Reader) refill(ctx context.Context, cl *kgo.Client, decompressor kgo.Decompressor, want sched.Refill, metadataAge time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	raw, err := r.fetch(ctx, cl, want, metadataAge)
	if err != nil {
		return err
	}
	r.Bytes.Add(int64(len(raw.RecordBatches)))
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Offset: want.From, IsolationLevel: kgo.ReadCommitted(), Topic: want.Topic, Partition: want.Index,
	}, raw, decompressor, r.Size.Observe)
	switch {
	case next > want.From:
		want.Partition.Refill(want.From, next, fetched.Records)
		return nil
	case errors.Is(fetched.Err, kerr.OffsetOutOfRange):
		return r.skipDeleted(ctx, cl, want)
	case fetched.Err != nil:
		return fetched.Err
	}
	return errors.New("the leader has no records there yet")
}

func (r *Reader) fetch(ctx context.Context, cl *kgo.Client, want sched.Refill, metadataAge time.Duration) (*kmsg.FetchResponseTopicPartition, error) {
	meta, err := cl.RequestCachedMetadata(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &want.Topic}}}, metadataAge)
	if err != nil {
		return nil, err
	}
	limit := min(r.Size.Next(1), client.MaxPartitionFetch)
	for _, topic := range meta.Topics {
		for _, p := range topic.Partitions {
			if p.Partition != want.Index || p.Leader < 0 {
				continue
			}
			partition := kmsg.NewFetchRequestTopicPartition()
			partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = want.Index, want.From, limit
			req := kmsg.NewPtrFetchRequest()
			req.IsolationLevel, req.SessionEpoch = 1, -1 // read committed, no session
			req.Topics = []kmsg.FetchRequestTopic{{Topic: want.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
			resp, err := req.RequestWith(ctx, cl.Broker(int(p.Leader)))
			if err != nil {
				return nil, err
			}
			if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
				return nil, errors.Join(errors.New("the fetch did not return the partition"), kerr.ErrorForCode(resp.ErrorCode))
			}
			return &resp.Topics[0].Partitions[0], nil
		}
	}
	return nil, errors.New("the partition has no leader")
}

// skipDeleted moves a key past records that retention has taken.
func (r *Reader) skipDeleted(ctx context.Context, cl *kgo.Client, want sched.Refill) error {
	starts, err := kadm.NewClient(cl).ListStartOffsets(ctx, want.Topic)
	start, ok := starts.Lookup(want.Topic, want.Index)
	if !ok || start.Err != nil || start.Offset <= want.From {
		return errors.Join(fmt.Errorf("offset %d is not in the log", want.From), err, start.Err)
	}
	r.DataLosses.Add(1)
	r.Log.Error("data loss: a parked key's records were deleted before they were handled, and it goes on from what is left: raise the topic's retention, or mend the key sooner",
		"topic", want.Topic, "partition", want.Index, "from", want.From, "to", start.Offset)
	want.Partition.Refill(want.From, start.Offset, nil)
	return nil
}
