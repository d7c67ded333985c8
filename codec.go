package keyweir

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"github.com/keyweir/keyweir/internal/fastjson"
	"github.com/keyweir/keyweir/internal/jsonread"
)

// A Codec turns values into record bytes and back. It sees the headers both
// ways, so one topic can carry several event types. It is called from many
// goroutines at once, and never for a tombstone.
type Codec[V any] interface {
	// Encode returns the bytes of value and the headers to send: the given
	// ones, or a changed copy from [Headers.With].
	Encode(ctx context.Context, value V, headers Headers) ([]byte, Headers, error)

	// Decode must not change data or headers. An error means that the record
	// can never be read, unless it wraps [ErrSkip] or [ErrUnavailable].
	Decode(ctx context.Context, data []byte, headers Headers) (V, error)
}

var (
	// ErrSkip from [Codec.Decode] says that the record is not meant for this
	// consumer. It counts as done and no handler sees it.
	ErrSkip = errors.New("record skipped")

	// ErrUnavailable from a codec or a handler says that a dependency is
	// down and that the record is not at fault.
	ErrUnavailable = errors.New("dependency unavailable")
)

// JSON returns the default codec, which gives the bytes, values and errors of
// [encoding/json]. Decoding ignores unknown fields and a byte-order mark.
//
// It takes a value out of Kafka Connect's envelope, {"schema":…,"payload":…},
// unless V holds the envelope itself: a map, any, or a struct for those members.
// It refuses two things that would otherwise become a zero V: null, unless V can
// be nil, and a Debezium change event, if V is only the row.
//
// It is faster than encoding/json, unless V holds a float32, a json.Number, a map whose
// keys are not strings, a field tagged ",string", or a type with JSON or text methods
// other than time.Time, uuid.UUID and json.RawMessage.
func JSON[V any]() Codec[V] { return jsonCodec[V]{} }

type jsonCodec[V any] struct{}

func (jsonCodec[V]) Encode(_ context.Context, value V, headers Headers) ([]byte, Headers, error) {
	data, err := fastjson.Marshal(value)
	return data, headers, err
}

func (jsonCodec[V]) Decode(_ context.Context, data []byte, _ Headers) (V, error) {
	return jsonread.Value[V](data)
}

func (jsonCodec[V]) validate() error {
	return cmp.Or(jsonread.CheckType(reflect.TypeFor[V]()), jsonread.CheckExported(reflect.TypeFor[V]()))
}

// Raw returns the codec that passes bytes through as they are. A nil slice is
// sent as an empty value, not as a tombstone.
func Raw() Codec[[]byte] { return rawCodec{} }

type rawCodec struct{}

func (rawCodec) Encode(_ context.Context, value []byte, headers Headers) ([]byte, Headers, error) {
	if value == nil {
		value = []byte{}
	}
	return value, headers, nil
}

func (rawCodec) Decode(_ context.Context, data []byte, _ Headers) ([]byte, error) {
	return data, nil
}
