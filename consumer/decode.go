package consumer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/sched"
)

// errSkipped stands for a codec's ErrSkip, so that a handler cannot return it.
var errSkipped = errors.New("skipped by the codec")

// message returns all of r's message but its key and value. A caller that fills
// those in itself, unlike a function given a pointer, needs no write barriers.
func message[K, V any](rt *route, r *sched.Record) Message[K, V] {
	return Message[K, V]{
		Topic: rt.topic, Partition: r.Partition(), Offset: r.Offset, Timestamp: r.Timestamp(),
		Headers: r.Headers(), NoKey: len(r.Key()) == 0, Tombstone: r.Value() == nil, Attempt: attemptOf(r),
	}
}

func decode[K, V any](ctx context.Context, topic *keyweir.Topic[K, V], rt *route, r *sched.Record) (key K, value V, err error) {
	data := r.Value()
	// The value goes first: a record that the codec skips may have any key.
	if data != nil {
		if value, err = topic.Codec().Decode(ctx, data, r.Headers()); err != nil {
			return key, value, refusedValue(ctx, err)
		}
	}
	switch key, err = topic.Entity().Decode(r.Key()); {
	case err == nil:
	case len(r.Key()) == 0 && data != nil:
		key, _ = topic.IDOf(value)
	case errors.Is(err, ErrUnavailable):
		return key, value, err
	default:
		return key, value, &undecodable{"key", err}
	}
	if data != nil && !topic.External() && rt.checksKeyOf(r) {
		checkKey(topic, rt, r, value)
	}
	return key, value, nil
}

func refusedValue(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, keyweir.ErrSkip):
		return errSkipped
	case errors.Is(err, ErrUnavailable):
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx) // the record may be sound, and err may quote it
	}
	return &undecodable{"value", err}
}

// checkKey notices a producer that keys the topic by something else.
func checkKey[K, V any](topic *keyweir.Topic[K, V], rt *route, r *sched.Record, value V) {
	var ignored error // a value with no ID is the handler's business
	defer guard.Recover(&ignored)
	id, _ := topic.IDOf(value)
	if key, err := topic.Entity().Encode(id); err == nil && !bytes.Equal(key, r.Key()) && !rt.wrongKey.Swap(true) {
		rt.log.Warn("a record's key is not the ID of the entity in its value, so that entity's records may be out of order: "+
			"make every producer key by the entity, or declare the topic with keyweir.ExternalTopic",
			"entity", topic.Entity().Name(), "partition", r.Partition(), "offset", r.Offset)
	}
}

// undecodable is a codec's or an entity's refusal of a record.
type undecodable struct {
	part string // "key" or "value"
	err  error
}

func (e *undecodable) Error() string   { return fmt.Sprintf("cannot decode the %s: %v", e.part, e.err) }
func (e *undecodable) Unwrap() []error { return []error{ErrUndecodable, ErrPermanent, e.err} }

// summary names the kind of error, and leaves out its text, in which decoders
// quote the bytes that they choke on.
func (e *undecodable) summary() string {
	inner := e.err
	for next := inner; next != nil; next = errors.Unwrap(inner) {
		inner = next
	}
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](e.err); ok {
		return fmt.Sprintf("cannot decode the %s: JSON of the wrong type for a %v, at byte %d", e.part, wrongType.Type, wrongType.Offset)
	}
	return fmt.Sprintf("cannot decode the %s (%T); the error's text may quote the record, so only a dead letter has it", e.part, inner)
}
