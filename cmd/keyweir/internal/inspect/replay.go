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
	held  map[uint64][]*Letter // the letters so far of tangled keys
	// reached is how far each partition is done once the chunk is. It stands
	// still while letters are held: resuming between a tangled key's letters
	// would repeat an older one after a newer one.
	reached, scanned map[int32]int64
}

// Run sends the letters, and counts them in Sent. When ctx ends it finishes the
// chunk under way and saves its progress, so that the next run goes on from there.
func (r *Replay) Run(ctx context.Context) error {
	if r.Selected == 0 {
		return nil
	}
	producer, err := client.New(r.conn.cluster, nil,
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing(), kgo.MaxBufferedRecords(2*maxChunkRecords),
		kgo.ProducerBatchMaxBytes(maxRecordBytes), kgo.RecordDeliveryTimeout(sendPatience))
	if err != nil {
		return err
	}
	defer producer.Close()
	s := &sender{
		Replay: r, producer: producer, limit: r.conn.chunkBytes(ctx, slices.Collect(maps.Keys(r.targets))),
		held: map[uint64][]*Letter{}, reached: map[int32]int64{}, scanned: map[int32]int64{},
	}
	// Saving first shows that saving works, before anything is sent.
	for p, todo := range r.spans {
		s.reached[int32(p)] = todo.from
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	if err := r.conn.scan(ctx, "replaying", r.log, r.spans, func(record *kgo.Record) error { return s.take(ctx, record) }); err != nil {
		return err
	}
	for id := range s.held { // Compaction has removed the letters that these wait for.
		if err := s.release(ctx, id); err != nil {
			return err
		}
	}
	for p, todo := range r.spans {
		s.reached[int32(p)] = todo.to
	}
	return s.flush(ctx)
}

func (s *sender) take(ctx context.Context, record *kgo.Record) error {
	if l := parseLetter(record); !s.sentBefore(&l) && s.query.Filter.matches(&l) {
		if err := s.sendInOrder(ctx, &l); err != nil {
			return err
		}
	}
	s.scanned[record.Partition] = record.Offset + 1
	if len(s.held) == 0 {
		maps.Copy(s.reached, s.scanned)
		clear(s.scanned)
	}
	return nil
}

func (s *sender) sendInOrder(ctx context.Context, l *Letter) error {
	l.detach()
	id := s.tangled.id(l)
	k, tangled := s.tangled.keys[id]
	if !tangled {
		return s.send(ctx, l)
	}
	if s.held[id] = append(s.held[id], l); int64(len(s.held[id])) < k.chosen {
		return nil
	}
	return s.release(ctx, id)
}

func (s *sender) release(ctx context.Context, id uint64) error {
	letters := s.held[id]
	delete(s.held, id)
	s.tangled.keys[id].sort(letters)
	for _, l := range letters {
		if err := s.send(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) send(ctx context.Context, l *Letter) error {
	size := l.size()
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
	if len(s.reached) == 0 {
		return nil
	}
	marks := map[int32]bookmark{}
	for p, offset := range s.reached {
		marks[p] = s.marks[p].with(pass{Filter: s.query.Filter, To: s.query.To, End: offset})
	}
	clear(s.reached)
	whole, err := s.conn.saveBookmarks(ctx, s.ProgressGroup, s.log, marks)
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
		record := &kgo.Record{Topic: target.Topic, Partition: target.partition(l), Key: l.Key, Value: l.Value, Headers: l.replayHeaders()}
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
