package keying

import (
	"bytes"
	"errors"
	"fmt"
)

// ErrEmptyID is what [Entity.Encode] wraps for an empty ID. An empty ID is
// nearly always a field that was never set, and all such records would share one
// key. Each constructor says what is empty for its kind.
var ErrEmptyID = errors.New("the ID is empty")

var errUnset = errors.New("keying: the entity has no encoding: make it with a constructor such as keying.String, and give keying.Custom both functions")

// Entity names a kind of thing whose records must stay in order, and converts
// its IDs, of type K, to and from record keys. It is safe for concurrent use.
// The zero Entity returns an error from Encode and Decode.
type Entity[K any] struct {
	name   string
	encode func(K) ([]byte, error)
	decode func([]byte) (K, error)
	flaw   error // why K does not suit the encoding
}

// Name returns the entity's name. It appears in messages, and never in keys.
func (e Entity[K]) Name() string { return e.name }

// Validate reports why the entity cannot be used, such as an ID type that its
// keys could never be read into. A topic's Validate calls it.
func (e Entity[K]) Validate() error {
	switch {
	case e.encode == nil:
		return errUnset
	case e.flaw != nil:
		return fmt.Errorf("keying: entity %q: %w", e.name, e.flaw)
	}
	return nil
}

// Encode returns the record key of id, in a slice that the caller owns. It
// refuses an empty ID with [ErrEmptyID].
func (e Entity[K]) Encode(id K) ([]byte, error) {
	if e.encode == nil {
		return nil, errUnset
	}
	key, err := e.encode(id)
	if err == nil && len(key) == 0 {
		err = ErrEmptyID
	}
	if err != nil {
		return nil, fmt.Errorf("keying: encoding an ID of entity %q: %w", e.name, err)
	}
	return key, nil
}

// Decode returns the ID that a record key stands for. It neither keeps nor
// changes key.
func (e Entity[K]) Decode(key []byte) (K, error) {
	var none K
	if e.decode == nil {
		return none, errUnset
	}
	id, err := e.decode(key)
	if err != nil {
		return none, fmt.Errorf("keying: decoding a %d-byte key of entity %q: %w", len(key), e.name, err)
	}
	return id, nil
}

// String returns an entity whose key is the bytes of its ID, as Java's
// StringSerializer writes them. Only "" is empty: spaces and letter case are part
// of an ID. Decode accepts any key, and gives its bytes as they are. For a string
// that Kafka Connect wrote as JSON, use [JSON].
func String[K ~string](name string) Entity[K] {
	return Entity[K]{
		name:   name,
		encode: func(id K) ([]byte, error) { return []byte(id), nil },
		decode: func(key []byte) (K, error) { return K(key), nil },
	}
}

// Custom returns an entity with an encoding of your own. Equal IDs must always
// encode to equal bytes, and both functions must be safe for concurrent use. An
// ID that encodes to no bytes is empty. The bytes are copied both ways, so encode
// may return part of the ID, and decode may keep or change its argument.
func Custom[K any](name string, encode func(id K) ([]byte, error), decode func(key []byte) (K, error)) Entity[K] {
	if encode == nil || decode == nil {
		return Entity[K]{name: name}
	}
	return Entity[K]{
		name: name,
		encode: func(id K) ([]byte, error) {
			key, err := encode(id)
			return bytes.Clone(key), err
		},
		decode: func(key []byte) (K, error) { return decode(bytes.Clone(key)) },
	}
}
