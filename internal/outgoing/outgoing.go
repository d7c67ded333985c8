// Package outgoing turns a typed value or ID into a Kafka record, and refuses
// what Kafka or the topic's declaration would. It talks to no broker.
package outgoing

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/keying"
)

var (
	// ErrEncode wraps the error of an entity or a codec. That error can quote the
	// key or the value, so log ErrEncode in its place.
	ErrEncode = errors.New("encoding failed")
	// ErrTooLarge is public as producer.ErrTooLarge.
	ErrTooLarge = errors.New("the record or its batch is too large")
)

// Encoder fills in the records of one topic. It is safe for concurrent use.
type Encoder[K, V any] struct {
	topic      keyweir.Topic[K, V]
	err        error
	copyValues bool // V is a byte slice, which a codec such as keyweir.Raw returns as it is
}

// NewEncoder returns the encoder of a topic. If the topic cannot be sent to, it
// returns the reason, with an encoder that gives that reason for every record.
func NewEncoder[K, V any](topic keyweir.Topic[K, V]) (Encoder[K, V], error) {
	err := topic.Validate()
	switch {
	case err != nil:
	case topic.External():
		err = errors.New("a topic from ExternalTopic or RawTopic can only be read: declare it with keyweir.NewTopic to send to it")
	case topic.Partitioner().Partition(nil, 1) < 0:
		err = fmt.Errorf("%v is not keying.Java, Librdkafka or Sarama", topic.Partitioner())
	}
	v := reflect.TypeFor[V]()
	return Encoder[K, V]{topic, err, v.Kind() == reflect.Slice && v.Elem().Kind() == reflect.Uint8}, err
}

// checked holds an Encoder for each name and type that NewEncoder has accepted.
var checked sync.Map

// RememberedEncoder is NewEncoder for a caller that is given the topic with each
// record. Checking a topic costs more than encoding, so it does that once. The caller
// must copy each record, whose value may be the user's own bytes.
func RememberedEncoder[K, V any](topic keyweir.Topic[K, V]) Encoder[K, V] {
	known, _ := checked.Load(topic.Name())
	if encoder, ok := known.(*Encoder[K, V]); ok && !topic.External() && topic.Codec() != nil && topic.Partitioner() == encoder.Partitioner() {
		return Encoder[K, V]{topic: topic}
	}
	encoder, err := NewEncoder(topic)
	if err == nil {
		checked.Store(topic.Name(), new(encoder))
	}
	return encoder
}

// Partitioner returns what must choose the records' partitions.
func (e *Encoder[K, V]) Partitioner() keying.Partitioner { return e.topic.Partitioner() }

// Tombstone sets r's topic and key.
func (e *Encoder[K, V]) Tombstone(r *kgo.Record, id K) (err error) {
	if e.err != nil {
		return e.err
	}
	r.Topic = e.topic.Name()
	if r.Key, err = e.topic.Entity().Encode(id); err != nil {
		return fmt.Errorf("%w: %w", ErrEncode, err)
	}
	return nil
}

// Value sets r's topic, key and value, and lets the codec add to r's headers. The
// key is set even if the codec fails, so that the caller knows which key failed.
func (e *Encoder[K, V]) Value(ctx context.Context, r *kgo.Record, value V) error {
	id, _ := e.topic.IDOf(value)
	if err := e.Tombstone(r, id); err != nil {
		return err
	}
	data, headers, err := e.topic.Codec().Encode(ctx, value, r.Headers)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrEncode, err)
	case data == nil:
		data = []byte{} // A nil value would be a tombstone.
	case e.copyValues:
		data = bytes.Clone(data)
	}
	r.Value, r.Headers = data, headers
	return nil
}

// AddHeader appends a copy of h, so that the caller may reuse h's value.
func AddHeader(r *kgo.Record, h keyweir.Header) {
	r.Headers = append(r.Headers, keyweir.Header{Key: h.Key, Value: bytes.Clone(h.Value)})
}

// AddCommonHeaders adds those that [keyweir.Cluster.SendHeaders], which may be nil,
// gives. A header that the record has already wins.
func AddCommonHeaders(ctx context.Context, r *kgo.Record, common func(context.Context) keyweir.Headers) {
	if common == nil {
		return
	}
	own := keyweir.Headers(r.Headers)
	for _, h := range common(ctx) {
		if _, set := own.Get(h.Key); !set {
			AddHeader(r, h)
		}
	}
}

// Size returns the bytes in r's key, value and headers.
func Size(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// Check refuses a record with more than maxBytes, or with a timestamp that cannot
// be sent. setting is the name under which the user knows maxBytes.
func Check(r *kgo.Record, maxBytes int, setting string) error {
	if size := Size(r); size > maxBytes {
		return fmt.Errorf("%w: it has %d bytes and %s is %d: send less, or raise that and the topic's max.message.bytes",
			ErrTooLarge, size, setting, maxBytes)
	}
	// franz-go takes the zero time as now. It converts others through nanoseconds, which overflow in 2262.
	if seconds := r.Timestamp.Unix(); (seconds < 0 || seconds > 9e9) && !r.Timestamp.IsZero() {
		return fmt.Errorf("the timestamp %v is out of range: want a time from 1970 to 2254", r.Timestamp)
	}
	return nil
}
