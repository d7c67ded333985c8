package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir"
)

// Sender sends values of type V, about entities with IDs of type K, to one topic.
// It is safe for concurrent use. Records of one key reach the log in the order of
// the calls, as long as those calls do not overlap.
//
// Header values, and the values of a codec that does not copy, such as
// [keyweir.Raw], are sent from the caller's memory. Leave them unchanged until the
// send has succeeded or failed with [ErrNotWritten].
type Sender[K, V any] struct {
	client   *Client
	topic    keyweir.Topic[K, V]
	state    *topicState
	unusable error
}

// For returns the sender of a topic. It is cheap, and does no I/O. If the topic
// is invalid or external, every send fails and says why.
func For[K, V any](client *Client, topic keyweir.Topic[K, V]) *Sender[K, V] {
	s := &Sender[K, V]{client: client, topic: topic, unusable: topic.Validate()}
	switch {
	case s.unusable != nil:
	case topic.External():
		s.unusable = errors.New("a topic from ExternalTopic or RawTopic can only be read: declare it with keyweir.NewTopic to send to it")
	case topic.Partitioner().Partition(nil, 1) < 0:
		s.unusable = fmt.Errorf("%v is not keying.Java, Librdkafka or Sarama", topic.Partitioner())
	default:
		s.state, s.unusable = client.register(topic.Name(), topic.Partitioner())
	}
	if s.state == nil {
		s.state = client.newTopicState(topic.Name(), topic.Partitioner())
	}
	return s
}

// Option adds something to a record.
type Option struct {
	header    keyweir.Header
	isHeader  bool
	timestamp time.Time
}

// WithHeader adds a header. Headers keep their order, and a name may repeat.
func WithHeader(name string, value []byte) Option {
	return Option{header: keyweir.Header{Key: name, Value: value}, isHeader: true}
}

// WithTimestamp sets the record's timestamp, which Kafka keeps to the millisecond
// and which cannot be before 1970. Without it, or with the zero time, the
// timestamp is the time of the send.
func WithTimestamp(t time.Time) Option { return Option{timestamp: t} }

// Send writes value and waits for the brokers to confirm it. The error is an
// [*Error]. If ctx ends once the record is buffered, the outcome is [ErrUnknown].
func (s *Sender[K, V]) Send(ctx context.Context, value V, opts ...Option) error {
	d := s.client.begin(ctx, s.state, opts)
	_ = s.client.submit(d, s.encode(d, value))
	return d.conclude(ctx)
}

// SendAsync buffers value and returns without waiting for the brokers' answer. It
// does wait while the buffer is full or the topic is being looked up, and ctx
// covers only that wait.
//
// Every failure, even one that is known at once, arrives through [Delivery.Wait]
// or [Client.Flush], and blocks the record's key until it has. So a loop may
// ignore the deliveries and check Flush at its end.
func (s *Sender[K, V]) SendAsync(ctx context.Context, value V, opts ...Option) *Delivery {
	d := s.client.begin(ctx, s.state, opts)
	d.async = true
	_ = s.client.submit(d, s.encode(d, value))
	return d
}

// SendMany writes values in order, each with the given options, and waits for all
// of them. It is not atomic: a failure stops the later values of its key, and other
// keys go on. The error is a [*Failures] that lists every value that failed.
func (s *Sender[K, V]) SendMany(ctx context.Context, values []V, opts ...Option) (err error) {
	sent := make([]*Delivery, 0, len(values))
	// Deferred, so that a codec's panic leaves no key blocked.
	defer func() {
		var failures Failures
		for i, d := range sent {
			if e, failed := errors.AsType[*Error](d.conclude(ctx)); failed {
				e.Index = i
				failures.count(e, 1)
				failures.Records = append(failures.Records, e)
			}
		}
		err = failures.orNil()
	}()
	var stalled error
	for _, value := range values {
		d := s.client.begin(ctx, s.state, opts)
		refusal := s.encode(d, value)
		if refusal == nil {
			refusal = stalled
		}
		if cause := s.client.submit(d, refusal); cause != nil {
			stalled = cause
		}
		sent = append(sent, d)
	}
	return nil
}

// Delete writes a tombstone for id, and waits like [Sender.Send]. A tombstone has
// no value, which is not the same as an empty one.
func (s *Sender[K, V]) Delete(ctx context.Context, id K, opts ...Option) error {
	d := s.client.begin(ctx, s.state, opts)
	_ = s.client.submit(d, s.encodeKey(d, id))
	return d.conclude(ctx)
}

// DeleteAsync buffers a tombstone for id, like [Sender.SendAsync].
func (s *Sender[K, V]) DeleteAsync(ctx context.Context, id K, opts ...Option) *Delivery {
	d := s.client.begin(ctx, s.state, opts)
	d.async = true
	_ = s.client.submit(d, s.encodeKey(d, id))
	return d
}

func (s *Sender[K, V]) encodeKey(d *Delivery, id K) (err error) {
	if s.unusable != nil {
		return s.unusable
	}
	if d.record.Key, err = s.topic.Entity().Encode(id); err != nil {
		return fmt.Errorf("%w: %w", errEncode, err)
	}
	return nil
}

// encode sets the key first, so that a value that cannot be encoded blocks it.
func (s *Sender[K, V]) encode(d *Delivery, value V) error {
	id, _ := s.topic.IDOf(value)
	if err := s.encodeKey(d, id); err != nil {
		return err
	}
	data, headers, err := s.topic.Codec().Encode(d.ctx, value, d.record.Headers)
	if err != nil {
		return fmt.Errorf("%w: %w", errEncode, err)
	}
	if data == nil {
		data = []byte{} // Only Delete writes a tombstone.
	}
	d.record.Value, d.record.Headers = data, headers
	return nil
}
