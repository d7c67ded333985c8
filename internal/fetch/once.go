package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
)

// ErrAtEnd is the error for a fetch that finds nothing.
var ErrAtEnd = errors.New("the leader has no records there yet")

// Stretch is what one fetch found.
type Stretch struct {
	Records   []*kgo.Record // the committed ones, without markers
	Next      int64         // the offset to go on from
	WireBytes int
}

// Once sends one plain fetch request, so that it reads nothing ahead and needs no
// consumer. It returns an error unless it gets further than from. One goroutine
// at a time may use size.
func Once(ctx context.Context, cl *kgo.Client, size *Size, p Partition, from int64) (Stretch, error) {
	stretch, err := once(ctx, cl, size, p, from, time.Minute)
	if err != nil && ctx.Err() == nil && !errors.Is(err, kerr.OffsetOutOfRange) {
		return once(ctx, cl, size, p, from, time.Millisecond) // its leader may just have moved
	}
	return stretch, err
}

func once(ctx context.Context, cl *kgo.Client, size *Size, p Partition, from int64, metadataAge time.Duration) (Stretch, error) {
	leader, topicID, err := findLeader(ctx, cl, p, metadataAge)
	if err != nil {
		return Stretch{}, err
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = p.Index, from, min(size.Next(1), client.MaxPartitionFetch)
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.SessionEpoch = 1, -1 // read committed, no session
	req.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: topicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	resp, err := req.RequestWith(ctx, cl.Broker(int(leader)))
	if err != nil {
		return Stretch{}, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return Stretch{}, errors.Join(errors.New("the fetch did not return the partition"), kerr.ErrorForCode(resp.ErrorCode))
	}
	raw := &resp.Topics[0].Partitions[0]
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Offset: from, IsolationLevel: kgo.ReadCommitted(), Topic: p.Topic, Partition: p.Index,
		DisableCRCValidation: cl.OptValue(kgo.DisableFetchCRCValidation) == true,
	}, raw, size.wrap(cl), size.Observe)
	switch {
	case next > from:
		return Stretch{fetched.Records, next, len(raw.RecordBatches)}, nil
	case fetched.Err != nil:
		return Stretch{}, fetched.Err
	}
	return Stretch{}, ErrAtEnd
}

func findLeader(ctx context.Context, cl *kgo.Client, p Partition, metadataAge time.Duration) (leader int32, topicID [16]byte, err error) {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &p.Topic}}}
	meta, err := cl.RequestCachedMetadata(ctx, req, metadataAge)
	if err != nil {
		return 0, topicID, err
	}
	for _, topic := range meta.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return 0, topicID, err
		}
		for _, partition := range topic.Partitions {
			if partition.Partition == p.Index && partition.Leader >= 0 {
				return partition.Leader, topic.TopicID, nil
			}
		}
	}
	return 0, topicID, errors.New("the partition has no leader")
}
