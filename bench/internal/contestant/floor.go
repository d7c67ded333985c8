package contestant

import (
	"context"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/consumer"
)

// The floors are the bare client with only those steps for each record that
// keyweir's API and promises cannot do without. They schedule nothing and act on
// nothing, so they show how near the bare client any such library could come.

// floorConsumer keeps its results in fields, so that the compiler keeps the work.
type floorConsumer struct {
	born  time.Time
	block []byte
	mu    sync.Mutex
	hash  uint64
	key   string
	age   time.Duration
	batch []consumer.Message[string, []byte]
}

func (f *floorConsumer) handle(h *trial.Handler, r *kgo.Record) {
	// A copy, or one held record would pin a whole fetch.
	if cap(f.block)-len(f.block) < len(r.Key)+len(r.Value) {
		f.block = make([]byte, 0, 4096)
	}
	f.block = append(append(f.block, r.Key...), r.Value...)
	// One round of a lock, to claim the key.
	hash := xxhash.Sum64(r.Key)
	f.mu.Lock()
	f.hash = hash
	f.mu.Unlock()
	// A key that the handler may keep.
	f.key = string(r.Key)
	value := f.block[len(f.block)-len(r.Value):]
	if len(f.batch) == cap(f.batch) {
		// For each call, a look at the group's lease, and any batch's messages, which the handler may keep too.
		f.age, f.batch = time.Since(f.born), make([]consumer.Message[string, []byte], 0, h.Spec.Batch)
	}
	if h.Spec.Batch > 0 {
		f.batch = append(f.batch, consumer.Message[string, []byte]{
			Key: f.key, Value: value, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp,
		})
	}
	h.Insist(value)
}

// floorSend is a record with what its caller needs to learn its own outcome by a
// deadline. It is also the record's context, which is how a callback finds it.
type floorSend struct {
	context.Context
	record   kgo.Record
	deadline time.Time
	err      error
	ended    bool
}

// floorSender does not linger, because synchronous sends share the client.
type floorSender struct {
	*bareSender
	mu     sync.Mutex
	placed int
	answer func(*kgo.Record, error)
}

func newFloorSender(job *trial.Job) (_ sender, err error) {
	s := new(floorSender)
	s.answer = func(r *kgo.Record, err error) {
		sent := r.Context.(*floorSend)
		sent.err, sent.ended = err, true
		s.failure.note(err)
	}
	s.bareSender, err = openBareSender(job, kgo.ProducerLinger(0), kgo.WithHooks(s))
	return s, err
}

func (s *floorSender) OnProduceRecordPartitioned(*kgo.Record, int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.placed++
}

func (s *floorSender) send(ctx context.Context, key string, e trial.Event) error {
	now := time.Now()
	sent := &floorSend{Context: ctx, deadline: now.Add(2 * time.Minute)}
	sent.record = kgo.Record{Key: []byte(key), Value: s.job.Encode(e), Timestamp: now, Context: sent}
	s.client.Produce(ctx, &sent.record, s.answer)
	return nil
}
