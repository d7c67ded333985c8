package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/lifecycle"
	"github.com/keyweir/keyweir/internal/replay"
)

// franz-go releases a batch that it cannot decode, with the healthy records that were
// fetched behind it, and does not say which they are. More fetches would use up their
// deliveries in milliseconds, so the member stops. Restarts use them up too, so it
// first reads the log itself, to name the batch and to copy the records behind it.

type partition struct {
	topic string
	index int32
}

// leastSalvaged is how many records behind a corrupt batch are copied, unless a fetch has more.
const leastSalvaged = 500

func (m *Member) stopAtUnreadable(p partition, perFetch int64, cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopping() {
		return
	}
	m.salvaging = true
	m.run.Fail(fmt.Errorf("cannot decode a batch of topic %q partition %d: "+
		"move the group past it with kafka-share-groups.sh --reset-offsets before restarting: %w", p.topic, p.index, cause))
	m.applyFlow()
	go func() { // the stop waits for it
		if err := m.salvage(m.run.CleanupEnd, p, max(leastSalvaged, perFetch)); err != nil {
			m.run.Fail(err)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.salvaging = false
		lifecycle.Signal(m.settled)
	}()
}

// salvage returns an error that names the corrupt batch. It returns nil if the log
// is sound, since the fault is then this member's and another can read the records.
func (m *Member) salvage(ctx context.Context, p partition, behind int64) error {
	log, err := m.openLog(ctx, p)
	var bad *kmsg.RecordBatch
	if err == nil {
		bad, err = log.findCorrupt(ctx)
	}
	if err != nil {
		return fmt.Errorf("looking for that batch: %w", err)
	}
	if bad == nil {
		return nil
	}
	first, last := bad.FirstOffset, bad.FirstOffset+int64(bad.LastOffsetDelta)
	m.counts.discarded.Add(last - first + 1)
	m.log.Error("a batch is corrupt, and the broker discards its records once restarts have used up their deliveries",
		"topic", p.topic, "partition", p.index, "first_offset", first, "last_offset", last)
	named := fmt.Errorf("the corrupt batch has the offsets %d to %d", first, last)

	for next := last + 1; next <= last+behind; {
		data, err := log.fetch(ctx, next)
		if err != nil {
			return errors.Join(named, fmt.Errorf("reading the records behind it, from offset %d: %w", next, err))
		}
		read, after := log.decode(data, next)
		if !m.copyUnheld(read.Records, last+behind) || after <= next {
			break
		}
		next = after
	}
	return named
}

// copyUnheld copies records up to an offset, and reports whether it could.
func (m *Member) copyUnheld(records []*kgo.Record, last int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.own.access != granted {
		return false
	}
	for _, r := range records {
		switch {
		case r.Offset > last || replay.PassOver(r, m.opts.Group):
		case r.Topic == m.opts.GroupTopic:
			m.toCopy = append(m.toCopy, pendingCopy{record: &kgo.Record{Key: r.Key, Value: r.Value, Headers: r.Headers}})
		default:
			m.toCopy = append(m.toCopy, pendingCopy{record: makeCopy(m.opts.Group, r, history{deliveries: 1})})
		}
	}
	lifecycle.Signal(m.copyNow)
	return true
}

// partitionLog reads a partition's batches undecoded, from the group's start offset.
type partitionLog struct {
	partition
	id     [16]byte
	leader *kgo.Broker
	start  int64
}

func (m *Member) openLog(ctx context.Context, p partition) (*partitionLog, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	cl := m.own.cl.Load()
	admin := kadm.NewClient(cl)
	topics, topicsErr := admin.ListTopics(ctx, p.topic)
	starts, startsErr := admin.ListStartOffsets(ctx, p.topic)
	described, err := admin.DescribeShareGroupOffsets(ctx, m.opts.Group)
	if err := cmp.Or(topicsErr, topics.Error(), startsErr, err); err != nil {
		return nil, err
	}
	at, _ := described[m.opts.Group].Offsets.Lookup(p.topic, p.index)
	leader := cl.Broker(int(topics[p.topic].Partitions[p.index].Leader))
	return &partitionLog{p, topics[p.topic].ID, leader, max(at.StartOffset, starts[p.topic][p.index].Offset)}, nil
}

// findCorrupt returns the first batch that cannot be decoded, or nil at the end of the log.
func (l *partitionLog) findCorrupt(ctx context.Context) (*kmsg.RecordBatch, error) {
	for next := l.start; ; {
		data, err := l.fetch(ctx, next)
		if err != nil {
			return nil, err
		}
		from := next
		for rest := data.RecordBatches; ; {
			var batch kmsg.RecordBatch
			if batch.ReadFrom(rest) != nil { // the broker cuts the last one short
				break
			}
			size := 12 + int(batch.Length) // the offset and the length come first
			if read, _ := l.decode(&kmsg.FetchResponseTopicPartition{RecordBatches: rest[:size]}, 0); read.Err != nil {
				return &batch, nil
			}
			rest, next = rest[size:], max(next, batch.FirstOffset+int64(batch.LastOffsetDelta)+1)
		}
		if next == from {
			return nil, nil
		}
	}
}

func (l *partitionLog) fetch(ctx context.Context, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes = l.index, offset, 4<<20
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel = 1 // committed records only
	req.Topics = []kmsg.FetchRequestTopic{{Topic: l.topic, TopicID: l.id, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	resp, err := req.RequestWith(ctx, l.leader)
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, cmp.Or(kerr.ErrorForCode(resp.ErrorCode), errors.New("the broker left the partition out of its answer"))
	}
	data := &resp.Topics[0].Partitions[0]
	return data, kerr.ErrorForCode(data.ErrorCode)
}

func (l *partitionLog) decode(data *kmsg.FetchResponseTopicPartition, from int64) (read kgo.FetchPartition, next int64) {
	opts := kgo.ProcessFetchPartitionOpts{Topic: l.topic, Partition: l.index, Offset: from, IsolationLevel: kgo.ReadCommitted()}
	return kgo.ProcessFetchPartition(opts, data, kgo.DefaultDecompressor(), nil)
}
