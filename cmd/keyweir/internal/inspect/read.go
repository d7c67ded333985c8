package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
)

const (
	fetchBytes    = 1 << 20
	fetchPatience = 30 * time.Second
)

var (
	// errEnough is how a visitor ends a read early.
	errEnough = errors.New("enough records")
	// errStalled means that a leader has no records where there were some.
	errStalled = errors.New("the leader returns no records below the end offset")

	decompressor = kgo.DefaultDecompressor()
)

// read visits the committed records of one span, in order.
//
// It sends its own fetch requests because a consumer cannot tell when a span is
// over: if the last offsets were aborted or compacted away, no record says so,
// and a time limit would mistake a slow broker for the end.
func (c *Conn) read(ctx context.Context, log *topicLog, partition int32, s span, visit func(*kgo.Record) error) error {
	for s.size() > 0 {
		records, next, err := c.fetchPatiently(ctx, log, partition, s.from)
		if err != nil {
			return err
		}
		for _, r := range records {
			if r.Offset < s.from {
				continue
			}
			if r.Offset >= s.to {
				break
			}
			if err := visit(r); errors.Is(err, errEnough) {
				return nil
			} else if err != nil {
				return err
			}
		}
		s.from = next
	}
	return nil
}

// fetchPatiently is fetch, tried again while waiting may help.
func (c *Conn) fetchPatiently(ctx context.Context, log *topicLog, partition int32, offset int64) ([]*kgo.Record, int64, error) {
	var records []*kgo.Record
	waits := backoff.NewExponentialBackOff()
	waits.InitialInterval = 100 * time.Millisecond
	next, err := backoff.Retry(ctx, func() (next int64, err error) {
		records, next, err = c.fetch(ctx, log, partition, offset)
		var refusal *kerr.Error
		if errors.As(err, &refusal) && !refusal.Retriable {
			return 0, backoff.Permanent(err)
		}
		return next, err
	}, backoff.WithBackOff(waits), backoff.WithMaxElapsedTime(fetchPatience))
	err = backoff.LastError(err)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		err = fmt.Errorf("the records were deleted during the read: run the command again: %w", err)
	}
	if err != nil {
		return nil, 0, client.TopicError(log.name, fmt.Errorf("reading partition %d at offset %d: %w", partition, offset, err))
	}
	return records, next, nil
}

// fetch returns some records from the start of the batch that holds offset, and
// the offset to go on from.
func (c *Conn) fetch(ctx context.Context, log *topicLog, partition int32, offset int64) ([]*kgo.Record, int64, error) {
	leader, err := c.leader(ctx, log.name, partition)
	if err != nil {
		return nil, 0, err
	}
	want := kmsg.NewFetchRequestTopicPartition()
	want.Partition, want.FetchOffset, want.PartitionMaxBytes = partition, offset, fetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes, req.IsolationLevel = fetchBytes, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: log.name, TopicID: log.id, Partitions: []kmsg.FetchRequestTopicPartition{want}}}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(leader)))
	if err != nil {
		return nil, 0, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, 0, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, 0, errStalled
	}
	got, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		IsolationLevel: kgo.ReadCommitted(), Topic: log.name, Partition: partition,
	}, &resp.Topics[0].Partitions[0], decompressor, nil)
	if got.Err == nil && next <= offset {
		return nil, 0, errStalled
	}
	return got.Records, next, got.Err
}

func (c *Conn) leader(ctx context.Context, topic string, partition int32) (int32, error) {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	resp, err := c.client.RequestCachedMetadata(ctx, req, time.Second)
	if err != nil {
		return 0, err
	}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return 0, err
		}
		for _, p := range t.Partitions {
			if p.Partition == partition && p.Leader >= 0 {
				return p.Leader, nil
			}
		}
	}
	return 0, kerr.LeaderNotAvailable
}

// scan reads one span of each partition, one partition after the other, and
// reports its progress as step.
func (c *Conn) scan(ctx context.Context, step string, log *topicLog, spans []span, visit func(*kgo.Record) error) error {
	total, before, seen := totalSize(spans), int64(0), 0
	for p, s := range spans {
		err := c.read(ctx, log, int32(p), s, func(r *kgo.Record) error {
			if seen++; seen%1024 == 0 {
				c.Progress(step, before+r.Offset-s.from, total)
			}
			return visit(r)
		})
		if err != nil {
			return err
		}
		before += s.size()
	}
	return nil
}
