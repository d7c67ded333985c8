package keying

import (
	"bytes"
	"errors"
	"reflect"

	"github.com/keyweir/keyweir/internal/jsonread"
)

// JSON returns an entity whose key is its ID as compact JSON, for IDs with
// several parts. Struct fields appear in the order of their declaration, so
// adding, renaming or moving one changes every key. Map keys are sorted, and
// <, > and & are not escaped.
//
// An ID is empty when its JSON holds no number, no boolean and no text: null,
// "", {} and {"tenant":"","order":""} are empty, and {"shard":0} is not. Text
// that is not UTF-8 is refused, because JSON would give different IDs one key.
//
// Decode also reads a key in Kafka Connect's envelope, {"schema":…,"payload":…},
// as Debezium writes it. Spaces, a byte-order mark, and the order and letter case
// of a struct's fields do not matter. It refuses a key that the ID would not hold
// exactly: one with a missing, unknown or repeated field, a null in place of a
// value, or a number that does not fit.
func JSON[K any](name string) Entity[K] {
	return Entity[K]{
		name:   name,
		encode: func(id K) ([]byte, error) { return encodeJSON(id) },
		decode: jsonread.Key[K],
		flaw:   jsonread.CheckType(reflect.TypeFor[K]()),
	}
}

func encodeJSON(id any) ([]byte, error) {
	key, err := jsonread.Marshal(id)
	if err != nil {
		return nil, err
	}
	empty := true
	for i := 0; i < len(key); i++ {
		switch key[i] {
		case '{', '}', '[', ']', ',', ':':
		case 'n':
			i += len("null") - 1
		case '"':
			start := i
			for i++; key[i] != '"'; i++ {
				if key[i] != '\\' {
					continue
				}
				// encoding/json writes this escape only in place of invalid bytes.
				if i++; bytes.HasPrefix(key[i:], []byte("ufffd")) {
					return nil, errors.New("it holds text that is not UTF-8")
				}
			}
			isName := i+1 < len(key) && key[i+1] == ':'
			empty = empty && (isName || i == start+1)
		default:
			empty = false
		}
	}
	if empty {
		return nil, ErrEmptyID
	}
	return key, nil
}
