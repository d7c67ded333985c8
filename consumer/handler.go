package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/sched"
)

// Message is a decoded record. A handler may keep it, but must not change its
// headers or a raw value: a retry or a dead letter uses the same bytes.
type Message[K, V any] struct {
	Key       K    // decoded from the record's key
	Value     V    // zero for a tombstone
	NoKey     bool // the record has no key, so Key is zero or is derived from Value
	Tombstone bool // the value is null, as distinct from empty
	Topic     string
	Partition int32
	Offset    int64
	Timestamp time.Time // zero if the record has none
	Headers   keyweir.Headers

	// Attempt is 1 plus the record's failed calls; [Unavailable] and [Defer] add
	// nothing. In a consumer group it starts again when the partition moves. In a
	// share group it does not, and deliveries that went back to the broker count too.
	Attempt int
}

// message returns all of r's message but its key and value. A caller that fills
// those in itself, unlike a function given a pointer, needs no write barriers.
func message[K, V any](r *sched.Record, headers keyweir.Headers) Message[K, V] {
	p := r.Partition()
	return Message[K, V]{
		Topic: p.Topic, Partition: p.Index, Offset: r.Offset, Timestamp: engine.Timestamp(r),
		Headers: headers, NoKey: len(r.Key()) == 0, Tombstone: r.Value() == nil, Attempt: engine.Attempt(r),
	}
}

// Handler is a topic's handler with its limits, made by [Handle] or [HandleBatch].
type Handler engine.Handler

func (h Handler) spec() engine.Spec { return engine.Handler(h).Spec() }

// with returns a copy of h with a change, and with the error if that is its first.
func (h Handler) with(err error, change func(*engine.Spec)) Handler {
	spec := h.spec()
	change(&spec)
	if spec.Err == nil && err != nil {
		spec.Err = fmt.Errorf("the handler of topic %q: %w", spec.Topic, err)
	}
	return Handler(engine.NewHandler(spec))
}

// Batch limits the records in one call. A batch is handed over when it is full
// or has waited MaxWait. It can span partitions and hold several records of a
// key, in order, and no key is in two running batches. If the topic has tenants,
// all its records are of one tenant.
type Batch struct {
	// MaxRecords is the most records in a batch. Default: 500.
	MaxRecords int
	// MaxBytes is the most bytes of keys, values and headers in a batch. A
	// larger record is a batch by itself. Default: 1 MiB.
	MaxBytes int
	// MaxWait is how long a batch waits to fill. Default: 50 ms.
	MaxWait time.Duration
}

// Handle makes a handler that gets one record in each call.
func Handle[K, V any](topic keyweir.Topic[K, V], fn func(context.Context, Message[K, V]) error) Handler {
	return newHandler(topic, fn == nil).with(nil, func(spec *engine.Spec) {
		spec.MaxRecords = 1
		spec.One = func(ctx context.Context, rt *engine.Route, r *sched.Record, headers keyweir.Headers) (err error) {
			defer guard.Recover(&err)
			m := message[K, V](r, headers)
			if m.Key, m.Value, err = engine.Decode(ctx, &topic, rt, r, headers); err != nil {
				return forEngine(err)
			}
			if around := rt.Around(); around != nil {
				return forEngine(callAround(ctx, around, []*sched.Record{r}, fn, m))
			}
			return forEngine(fn(ctx, m))
		}
	})
}

// HandleBatch makes a handler that gets many records in each call.
//
// To fail single records, fn returns [BatchErrors]. Any other error fails the
// whole batch, which is tried once more as it is, and then in halves until the
// record at fault fails alone. Only such failures count towards
// [Retry.MaxAttempts], so its neighbours do not become dead letters.
func HandleBatch[K, V any](topic keyweir.Topic[K, V], batch Batch, fn func(context.Context, []Message[K, V]) error) Handler {
	err := checkDuration("Batch.MaxWait", batch.MaxWait)
	if batch.MaxRecords < 0 || batch.MaxBytes < 0 {
		err = fmt.Errorf("Batch.MaxRecords is %d and Batch.MaxBytes is %d: neither may be negative", batch.MaxRecords, batch.MaxBytes)
	}
	return newHandler(topic, fn == nil).with(err, func(spec *engine.Spec) {
		spec.MaxRecords, spec.MaxBytes = cmp.Or(batch.MaxRecords, 500), cmp.Or(batch.MaxBytes, 1<<20)
		spec.MaxWait = cmp.Or(batch.MaxWait, 50*time.Millisecond)
		spec.NewBatch = func(size int) engine.Batch {
			return &typedBatch[K, V]{topic: &topic, fn: fn, messages: make([]Message[K, V], 0, size)}
		}
	})
}

func newHandler[K, V any](topic keyweir.Topic[K, V], noFunc bool) Handler {
	var err error
	if noFunc {
		err = errors.New("its function is nil")
	}
	return Handler{}.with(err, func(spec *engine.Spec) {
		spec.Topic, spec.Err, spec.Tenant = topic.Name(), topic.Validate(), engine.TenantsOf(&topic)
	})
}

type typedBatch[K, V any] struct {
	topic    *keyweir.Topic[K, V]
	fn       func(context.Context, []Message[K, V]) error
	messages []Message[K, V]
	records  []*sched.Record // only for middleware
}

func (b *typedBatch[K, V]) Add(ctx context.Context, rt *engine.Route, r *sched.Record, headers keyweir.Headers) (err error) {
	defer guard.Recover(&err)
	m := message[K, V](r, headers)
	if m.Key, m.Value, err = engine.Decode(ctx, b.topic, rt, r, headers); err == nil {
		b.messages = append(b.messages, m)
		if rt.Around() != nil {
			b.records = append(b.records, r)
		}
	}
	return forEngine(err)
}

func (b *typedBatch[K, V]) Run(ctx context.Context, rt *engine.Route) (err error) {
	defer guard.Recover(&err)
	if around := rt.Around(); around != nil {
		return batchForEngine(callAround(ctx, around, b.records, b.fn, b.messages), len(b.messages))
	}
	return batchForEngine(b.fn(ctx, b.messages), len(b.messages))
}
