package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
)

const (
	maxChunkRecords = 10_000
	sendPatience    = 30 * time.Second
	// maxRecordBytes leaves the verdict on a large record to the broker.
	maxRecordBytes = 96 << 20
)

// sender writes letters in chunks. A chunk is small enough to be one batch in
// each partition, and the next one waits for it. So a record that fails is
// never overtaken, and progress is saved only for what the brokers confirmed.
type sender struct {
	*Replay
	producer *kgo.Client
	limit    int // on the bytes of a chunk

	chunk []*Letter
	bytes int
	// reached is how far each partition is done once the chunk is.
	reached map[int32]pass
}

// Refused returns an error that matches [ErrRefused] if the plan has refusals.
func (r *Replay) Refused() error {
	if len(r.Refusals) == 0 {
		return nil
	}
	return ErrRefused
}

// Run sends the letters, and counts them in Sent. When ctx ends it finishes the
// chunk under way and saves its progress, so that the next run goes on from there.
func (r *Replay) Run(ctx context.Context) error {
	if err := r.Refused(); err != nil || r.Selected+r.Missing == 0 {
		return err
	}
	producer, err := client.New(r.conn.cluster, nil,
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing(), kgo.MaxBufferedRecords(2*maxChunkRecords),
		kgo.ProducerBatchMaxBytes(maxRecordBytes), kgo.RecordDeliveryTimeout(sendPatience))
	if err != nil {
		return err
	}
	defer producer.Close()
	s := &sender{Replay: r, producer: producer, limit: r.conn.chunkBytes(ctx, slices.Collect(maps.Keys(r.targets))), reached: map[int32]pass{}}
	// Saving first shows that saving works, stops any run that is under way, and
	// renews the commits of the partitions that this run leaves alone.
	marks := map[int32]bookmark{}
	for p, mark := range r.marks {
		marks[int32(p)] = mark
	}
	if err := s.save(ctx, marks); err != nil {
		return err
	}
	if r.SortedKeys > 0 {
		err = s.sendSorted(ctx)
	} else {
		err = s.sendInLogOrder(ctx)
	}
	if err != nil {
		return err
	}
	for p, todo := range r.spans {
		s.reached[int32(p)] = r.pass(todo.to, nil)
	}
	return s.flush(ctx)
}

func (s *sender) sendInLogOrder(ctx context.Context) error {
	return s.conn.scan(ctx, "replaying", s.log, s.spans, func(record *kgo.Record) error {
		l, err := s.selected(ctx, record)
		if l == nil {
			return err
		}
		l.detach()
		if err := s.send(ctx, l); err != nil {
			return err
		}
		s.reached[l.Partition] = s.pass(l.Offset+1, nil)
		return nil
	})
}

func (s *sender) send(ctx context.Context, l *Letter) error {
	size := l.size() + len(s.destination(l)) + len(s.addressee(l))
	if len(s.chunk) > 0 && (s.bytes+size > s.limit || len(s.chunk) == maxChunkRecords) {
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	s.chunk, s.bytes = append(s.chunk, l), s.bytes+size
	return nil
}

// flush sends the chunk and saves the progress. Once begun it outlasts ctx.
func (s *sender) flush(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sendPatience+10*time.Second)
	defer cancel()
	if err := s.produce(ctx); err != nil {
		return err
	}
	s.chunk, s.bytes = s.chunk[:0], 0
	marks := map[int32]bookmark{}
	for p, latest := range s.reached {
		if s.touches(p) {
			marks[p] = s.marks[p].with(latest)
		}
	}
	clear(s.reached)
	return s.save(ctx, marks)
}

func (s *sender) save(ctx context.Context, marks map[int32]bookmark) error {
	whole, err := s.store.save(ctx, marks)
	s.Forgot = s.Forgot || !whole
	return err
}

func (s *sender) produce(ctx context.Context) error {
	failures := make([]error, len(s.chunk))
	for i, l := range s.chunk {
		target := s.targets[s.destination(l)]
		if target == nil {
			return errors.New("the dead-letter topic changed during the replay: run the command again")
		}
		record := &kgo.Record{
			Topic: target.Topic, Partition: target.partition(l, target.partitioner),
			Key: l.Key, Value: l.Value, Headers: l.replayHeaders(target.Topic, s.addressee(l)),
		}
		s.producer.Produce(ctx, record, func(_ *kgo.Record, err error) { failures[i] = err })
	}
	if err := s.producer.Flush(ctx); err != nil {
		return fmt.Errorf("the brokers did not confirm the last %d records, which the next run sends again: %w", len(s.chunk), err)
	}
	var first error
	for i, err := range failures {
		if l := s.chunk[i]; err == nil {
			s.Sent++
		} else if first == nil {
			first = fmt.Errorf("sending the letter at partition %d, offset %d: %w", l.Partition, l.Offset, client.TopicError(s.destination(l), err))
		}
	}
	return first
}
