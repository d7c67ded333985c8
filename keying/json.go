package keying

import (
	"bytes"
	"encoding/json"
	"errors"
)

// JSON returns an entity whose key is its ID as compact JSON, for IDs with
// several parts. Struct fields appear in the order of their declaration, so
// adding, renaming or moving one changes every key. Map keys are sorted, and
// <, > and & are not escaped.
//
// An ID is empty when its JSON holds no number, no boolean and no text: null,
// "", {} and {"tenant":"","order":""} are empty, and {"shard":0} is not. Text
// that is not UTF-8 is refused, because JSON would give different IDs one key.
func JSON[K any](name string) Entity[K] {
	return Entity[K]{
		name:   name,
		encode: func(id K) ([]byte, error) { return encodeJSON(id) },
		decode: func(key []byte) (K, error) {
			var id K
			err := json.Unmarshal(bytes.Clone(key), &id) // An UnmarshalJSON method sees these bytes.
			return id, err
		},
	}
}

func encodeJSON(id any) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(id); err != nil {
		return nil, err
	}
	key := bytes.TrimSuffix(buf.Bytes(), []byte("\n"))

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
