package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/jsonread"
	"github.com/keyweir/keyweir/internal/sched"
)

// Attempt returns 1 plus the record's failed calls.
func Attempt(r *sched.Record) int { return int(r.Tries.Failed) + 1 }

// Timestamp returns the record's timestamp, or the zero time for Kafka's "none".
func Timestamp(r *sched.Record) time.Time {
	if r.Millis() < 0 {
		return time.Time{}
	}
	return time.UnixMilli(r.Millis())
}

// Decode returns a record's key and value.
func Decode[K, V any](ctx context.Context, topic *keyweir.Topic[K, V], rt *Route, r *sched.Record, headers keyweir.Headers) (key K, value V, err error) {
	data := r.Value()
	// The value goes first: a record that the codec skips may have any key.
	if data != nil {
		if value, err = topic.Codec().Decode(ctx, data, headers); err != nil {
			return key, value, refused(ctx, "value", err)
		}
	}
	if key, err = decodeKey(topic, r.Key(), value, data != nil); err != nil {
		return key, value, refused(ctx, "key", err)
	}
	if data != nil && !topic.External() && rt.checksKeyOf(r) {
		checkKey(topic, rt, r, value)
	}
	if data != nil && rt.spec.Tenant != nil {
		topic.TenantOf(key, value) // if it panics, that is this record's failure
	}
	return key, value, nil
}

// decodeKey accepts a record with no key, such as a truncate event, unless it is a
// tombstone: that would arrive as a delete of the zero ID.
func decodeKey[K, V any](topic *keyweir.Topic[K, V], raw []byte, value V, hasValue bool) (K, error) {
	key, err := topic.Entity().Decode(raw)
	if err != nil && len(raw) == 0 && hasValue {
		key, _ = topic.IDOf(value)
		return key, nil
	}
	return key, err
}

func refused(ctx context.Context, part string, err error) error {
	switch {
	case part == "value" && errors.Is(err, keyweir.ErrSkip):
		return ErrSkipped
	case errors.Is(err, keyweir.ErrUnavailable):
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx) // the record may be sound, and err may quote it
	}
	return &undecodable{part, err}
}

// checksKeyOf picks the first records and then a sample, since deriving a key
// costs about as much as the rest of a record's handling.
func (rt *Route) checksKeyOf(r *sched.Record) bool {
	const first, every = 1000, 61
	switch {
	case rt.wrongKey.Load():
		return false
	case rt.keysChecked.Load() < first:
		rt.keysChecked.Add(1)
		return true
	}
	return r.Offset%every == 0
}

// checkKey notices a producer that keys the topic by something else.
func checkKey[K, V any](topic *keyweir.Topic[K, V], rt *Route, r *sched.Record, value V) {
	var ignored error // a value with no ID is the handler's business
	defer guard.Recover(&ignored)
	id, _ := topic.IDOf(value)
	if key, err := topic.Entity().Encode(id); err == nil && !bytes.Equal(key, r.Key()) && !rt.wrongKey.Swap(true) {
		rt.log.Warn("a record's key is not the ID of the entity in its value, so that entity's records may be out of order: "+
			"make every producer key by the entity, or declare the topic with keyweir.ExternalTopic",
			"entity", topic.Entity().Name(), "partition", r.Partition().Index, "offset", r.Offset)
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
	if shape, ok := errors.AsType[jsonread.ShapeError](e.err); ok {
		return fmt.Sprintf("cannot decode the %s: %v", e.part, shape)
	}
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](e.err); ok {
		return fmt.Sprintf("cannot decode the %s: JSON of the wrong type for a %v, at byte %d", e.part, wrongType.Type, wrongType.Offset)
	}
	inner := e.err
	for next := inner; next != nil; next = errors.Unwrap(inner) {
		inner = next
	}
	return fmt.Sprintf("cannot decode the %s (%T); the error's text may quote the record, so only a dead letter has it", e.part, inner)
}
