package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/sched"
)

// Message is a decoded record. A handler may keep it, but must not change its
// headers or a raw value: a retry or a dead letter uses the same bytes.
type Message[K, V any] struct {
	Key       K    // from the wire
	Value     V    // zero for a tombstone
	NoKey     bool // the record has none, as a truncate event has none, and Key is no ID from the wire
	Tombstone bool // the value is null, as distinct from empty
	Topic     string
	Partition int32
	Offset    int64
	Timestamp time.Time
	Headers   keyweir.Headers

	// Attempt is 1 plus the record's failed calls on this member. In a share
	// group, each earlier delivery to any member adds 1. In a consumer group it
	// starts again when the partition moves. [Unavailable] adds nothing.
	Attempt int
}

// Handler is a topic's handler with its limits, made by [Handle] or [HandleBatch].
type Handler struct {
	topic       string
	err         error // for New to report
	batch       Batch
	concurrency int
	limiter     *rate.Limiter
	timeout     time.Duration

	// One of these is set. They are where the type parameters end.
	one      func(ctx context.Context, rt *route, r *sched.Record) error
	newBatch func(size int) batchCall
}

// batchCall collects decoded records and then calls the handler with them.
type batchCall interface {
	add(ctx context.Context, rt *route, r *sched.Record) error
	run(ctx context.Context) error
}

// Batch limits the records in one call. A batch is handed over when it is full
// or has waited MaxWait. It can span partitions and hold several records of a
// key, in order, and no key is in two running batches.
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
	h := newHandler(topic, fn == nil)
	h.batch.MaxRecords = 1
	h.one = func(ctx context.Context, rt *route, r *sched.Record) (err error) {
		defer guard.Recover(&err)
		m := message[K, V](rt, r)
		if m.Key, m.Value, err = decode(ctx, &topic, rt, r); err != nil {
			return err
		}
		return fn(ctx, m)
	}
	return h
}

// HandleBatch makes a handler that gets many records in each call.
//
// To fail single records, fn returns [BatchErrors]. Any other error fails the
// whole batch, which is tried once more as it is, and then in halves until the
// record at fault fails alone. Only such failures count towards
// [Retry.MaxAttempts], so its neighbours do not become dead letters.
func HandleBatch[K, V any](topic keyweir.Topic[K, V], batch Batch, fn func(context.Context, []Message[K, V]) error) Handler {
	h := newHandler(topic, fn == nil)
	h.batch = Batch{cmp.Or(batch.MaxRecords, 500), cmp.Or(batch.MaxBytes, 1<<20), cmp.Or(batch.MaxWait, 50*time.Millisecond)}
	if batch.MaxRecords < 0 || batch.MaxBytes < 0 {
		h.refuse(fmt.Errorf("Batch.MaxRecords is %d and Batch.MaxBytes is %d: neither may be negative", batch.MaxRecords, batch.MaxBytes))
	}
	h.refuse(checkDuration("Batch.MaxWait", batch.MaxWait))
	h.newBatch = func(size int) batchCall {
		return &typedBatch[K, V]{topic: &topic, fn: fn, messages: make([]Message[K, V], 0, size)}
	}
	return h
}

func newHandler[K, V any](topic keyweir.Topic[K, V], noFunc bool) Handler {
	h := Handler{topic: topic.Name(), err: topic.Validate()}
	if noFunc {
		h.refuse(errors.New("its function is nil"))
	}
	return h
}

func (h *Handler) refuse(err error) {
	if h.err == nil && err != nil {
		h.err = fmt.Errorf("the handler of topic %q: %w", h.topic, err)
	}
}

// WithConcurrency returns a copy of h that runs at most n calls at once, which
// leaves the rest of [Config.Concurrency] to other topics.
func (h Handler) WithConcurrency(n int) Handler {
	h.refuse(checkConcurrency("WithConcurrency", n))
	h.concurrency = n
	return h
}

// WithRateLimit returns a copy of h that takes a token from limiter for each
// call, retries included. Records wait for tokens without holding a worker. The
// limiter may be shared by several handlers, and changed while they run.
func (h Handler) WithRateLimit(limiter *rate.Limiter) Handler {
	if limiter == nil || limiter.Burst() < 1 && limiter.Limit() != rate.Inf {
		h.refuse(errors.New("WithRateLimit needs a limiter with a burst of at least 1"))
	}
	h.limiter = limiter
	return h
}

// WithTimeout returns a copy of h with its own [Config.CallTimeout].
func (h Handler) WithTimeout(timeout time.Duration) Handler {
	h.refuse(checkDuration("WithTimeout", timeout))
	h.timeout = timeout
	return h
}

type typedBatch[K, V any] struct {
	topic    *keyweir.Topic[K, V]
	fn       func(context.Context, []Message[K, V]) error
	messages []Message[K, V]
}

func (b *typedBatch[K, V]) add(ctx context.Context, rt *route, r *sched.Record) (err error) {
	defer guard.Recover(&err)
	m := message[K, V](rt, r)
	if m.Key, m.Value, err = decode(ctx, b.topic, rt, r); err == nil {
		b.messages = append(b.messages, m)
	}
	return err
}

func (b *typedBatch[K, V]) run(ctx context.Context) (err error) {
	defer guard.Recover(&err)
	return sortOut(b.fn(ctx, b.messages), len(b.messages))
}
