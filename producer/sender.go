package producer

import (
	"context"
	"errors"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/outgoing"
)

// Sender sends values of type V, about entities with IDs of type K, to one topic.
// It is safe for concurrent use. Records of one key reach the log in the order of
// the calls, as long as those calls do not overlap.
//
// A send copies header values and []byte values, so the caller may reuse them.
// A codec or entity of your own must return bytes that nothing changes afterwards.
type Sender[K, V any] struct {
	client   *Client
	encoder  outgoing.Encoder[K, V]
	state    *topicState
	unusable error
}

// For returns the sender of a topic. It is cheap, and does no I/O. If the topic
// is invalid or external, every send fails and says why.
func For[K, V any](client *Client, topic keyweir.Topic[K, V]) *Sender[K, V] {
	s := &Sender[K, V]{client: client}
	if s.encoder, s.unusable = outgoing.NewEncoder(topic); s.unusable != nil {
		s.state = client.newTopicState(topic.Name(), topic.Partitioner())
	} else {
		s.state, s.unusable = client.register(topic.Name(), s.encoder.Partitioner())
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
	return d.waitOnce(ctx)
}

// SendAsync buffers value and returns without waiting for the brokers' answer. It
// does wait while the buffer is full or the topic is being looked up, and ctx
// covers only that wait.
//
// Every failure, even one that is known at once, arrives through [Delivery.Wait]
// or [Client.Flush], and blocks the record's key until it has. So a loop may
// ignore the deliveries and check Flush at its end. A sender that never waits
// needs [Config.OnFailure].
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
			if e, failed := errors.AsType[*Error](d.waitOnce(ctx)); failed {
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
	return d.waitOnce(ctx)
}

// DeleteAsync buffers a tombstone for id, like [Sender.SendAsync].
func (s *Sender[K, V]) DeleteAsync(ctx context.Context, id K, opts ...Option) *Delivery {
	d := s.client.begin(ctx, s.state, opts)
	d.async = true
	_ = s.client.submit(d, s.encodeKey(d, id))
	return d
}

func (s *Sender[K, V]) encodeKey(d *Delivery, id K) error {
	if s.unusable != nil {
		return s.unusable
	}
	return s.encoder.Tombstone(&d.record, id)
}

func (s *Sender[K, V]) encode(d *Delivery, value V) error {
	if s.unusable != nil {
		return s.unusable
	}
	return s.encoder.Value(d.ctx, &d.record, value)
}
