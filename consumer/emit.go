package consumer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/outgoing"
	"github.com/keyweir/keyweir/internal/sched"
)

// Emit gives the running call a record to send, keyed by its entity and with ctx's
// trace context. It takes effect only if the call succeeds: what a failed, deferred,
// cancelled or timed-out call emitted is never seen. One key's outputs keep their order.
//
// With [Config.ExactlyOnce], a read-committed reader sees each record's outputs
// exactly once. The handler itself may still run again. Otherwise outputs are
// written at least once, and the record's key waits for the broker, but no worker does.
//
// ctx must come from the call, and in a batch through [For]. If Emit returns an
// error, the record fails with it even if the handler returns nil. That error is
// [Permanent] for an output that cannot be encoded or is too large, and
// [Unavailable] for a topic that is missing or forbidden.
func Emit[K, V any](ctx context.Context, topic keyweir.Topic[K, V], value V, opts ...EmitOption) error {
	r, encoder := newOutput(opts), outgoing.RememberedEncoder(topic)
	return engine.Emit(ctx, r, encoder.Partitioner(), encoder.Value(ctx, r, value))
}

// EmitDelete is [Emit] for a tombstone.
func EmitDelete[K, V any](ctx context.Context, topic keyweir.Topic[K, V], id K, opts ...EmitOption) error {
	r, encoder := newOutput(opts), outgoing.RememberedEncoder(topic)
	return engine.Emit(ctx, r, encoder.Partitioner(), encoder.Tombstone(r, id))
}

// For returns the context with which a batch handler emits the outputs of one of
// its messages. They take effect if that message succeeds.
func For[K, V any](ctx context.Context, m Message[K, V]) context.Context {
	return engine.For(ctx, engine.Place{Name: sched.Name{Topic: m.Topic, Index: m.Partition}, Offset: m.Offset})
}

// EmitOption adds something to an emitted record.
type EmitOption struct {
	header    *keyweir.Header
	timestamp time.Time
}

// WithHeader adds a header. Headers keep their order, and a name may repeat.
func WithHeader(name string, value []byte) EmitOption {
	return EmitOption{header: &keyweir.Header{Key: name, Value: value}}
}

// WithTimestamp sets the record's timestamp. Default: the time when it is sent.
func WithTimestamp(t time.Time) EmitOption { return EmitOption{timestamp: t} }

func (opt EmitOption) addTo(r *kgo.Record) {
	if opt.header != nil {
		r.Headers = append(r.Headers, *opt.header)
	} else {
		r.Timestamp = opt.timestamp
	}
}

// newOutput is small enough to be inlined, which keeps the record off the heap.
func newOutput(opts []EmitOption) *kgo.Record {
	r := new(kgo.Record)
	for _, opt := range opts {
		opt.addTo(r)
	}
	return r
}
