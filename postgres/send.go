package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/propagation"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/outgoing"
	"github.com/keyweir/keyweir/internal/telemetry"
	"github.com/keyweir/keyweir/postgres/internal/relay"
	"github.com/keyweir/keyweir/postgres/internal/schema"
)

// ErrTooLarge is returned for a record over the limit of [WithMaxRecordBytes]. It is the same as producer.ErrTooLarge.
var ErrTooLarge = outgoing.ErrTooLarge

// Send encodes value and inserts it into the outbox. [Relay] publishes it if tx commits,
// with the trace context that ctx has now. If Send fails, roll tx back.
//
// To keep an entity's records in the order of their commits, lock the entity's row
// first, as an UPDATE or a SELECT FOR UPDATE does.
func Send[K, V any](ctx context.Context, tx pgx.Tx, topic keyweir.Topic[K, V], value V, opts ...SendOption) error {
	return enqueue(ctx, tx, topic, opts, func(e *outgoing.Encoder[K, V], r *kgo.Record) error { return e.Value(ctx, r, value) })
}

// Delete is [Send] for a tombstone: a record for id that has no value.
func Delete[K, V any](ctx context.Context, tx pgx.Tx, topic keyweir.Topic[K, V], id K, opts ...SendOption) error {
	return enqueue(ctx, tx, topic, opts, func(e *outgoing.Encoder[K, V], r *kgo.Record) error { return e.Tombstone(r, id) })
}

// SendOption is a setting of [Send] or [Delete]. [Tables] is one too.
type SendOption interface{ applyToSend(*sendSettings) }

type sendSettings struct {
	tables     Tables
	record     kgo.Record
	maxBytes   int
	propagator propagation.TextMapPropagator
}

type sendOption func(*sendSettings)

func (o sendOption) applyToSend(s *sendSettings) { o(s) }

// WithHeader adds a header. Headers keep their order, and a name may repeat.
func WithHeader(name string, value []byte) SendOption {
	return sendOption(func(s *sendSettings) { outgoing.AddHeader(&s.record, keyweir.Header{Key: name, Value: value}) })
}

// WithTimestamp sets the record's timestamp. Default: the time when it is published,
// so that a wait in the outbox uses up none of the topic's retention.
func WithTimestamp(t time.Time) SendOption {
	return sendOption(func(s *sendSettings) { s.record.Timestamp = t })
}

// WithMaxRecordBytes limits the bytes in the record's key, value and headers. Set it to a
// little under the topic's max.message.bytes, so that a record that Kafka would refuse
// fails while its transaction can still roll back. It is at most 32 MiB. Default: 1,000,000.
func WithMaxRecordBytes(n int) SendOption {
	return sendOption(func(s *sendSettings) { s.maxBytes = n })
}

// WithPropagator sets how trace context becomes headers, like [keyweir.Cluster.Propagator].
// Default: W3C Trace Context.
func WithPropagator(p propagation.TextMapPropagator) SendOption {
	return sendOption(func(s *sendSettings) { s.propagator = p })
}

func enqueue[K, V any](ctx context.Context, tx pgx.Tx, topic keyweir.Topic[K, V], opts []SendOption,
	encode func(*outgoing.Encoder[K, V], *kgo.Record) error,
) error {
	s := sendSettings{maxBytes: 1_000_000}
	for _, opt := range opts {
		opt.applyToSend(&s)
	}
	encoder, err := outgoing.NewEncoder(topic)
	if err == nil {
		err = encode(&encoder, &s.record)
	}
	if err == nil {
		err = s.insert(ctx, tx, encoder.Partitioner().String())
	}
	if err != nil {
		return fmt.Errorf("postgres: sending to topic %q: %w", topic.Name(), err)
	}
	return nil
}

func (s *sendSettings) insert(ctx context.Context, tx pgx.Tx, partitioner string) error {
	names, err := s.tables.names()
	switch {
	case err != nil:
		return err
	case tx == nil:
		return errors.New("the transaction is nil")
	case s.maxBytes < 1 || s.maxBytes > relay.MaxRecordBytes:
		return fmt.Errorf("WithMaxRecordBytes is %d: want 1 to %d", s.maxBytes, relay.MaxRecordBytes)
	}
	r := &s.record
	r.Headers = telemetry.NewTracer(keyweir.Cluster{Propagator: s.propagator}).Inject(ctx, r.Headers)
	if err := outgoing.Check(r, s.maxBytes, "WithMaxRecordBytes"); err != nil {
		return err
	}
	var headers [][]byte
	for _, h := range r.Headers {
		headers = append(headers, []byte(h.Key), h.Value)
	}
	var timestamp *int64
	if !r.Timestamp.IsZero() {
		timestamp = new(r.Timestamp.UnixMilli())
	}
	_, err = tx.Exec(ctx, `INSERT INTO `+names.Table("outbox")+
		` (timestamp_ms, topic, partitioner, key, value, headers, size) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		timestamp, r.Topic, partitioner, r.Key, r.Value, headers, outgoing.Size(r))
	return schema.Explain(err)
}
