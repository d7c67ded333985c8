package keying

import (
	"errors"

	"github.com/google/uuid"
)

// UUID returns an entity whose key is the 36 lower-case characters that Java's
// UUIDSerializer writes. The nil UUID, all zeros, is empty. Decode also accepts
// upper case, braces, quotes, a "urn:uuid:" prefix, and 32 digits without hyphens.
func UUID[K ~[16]byte](name string) Entity[K] {
	return Entity[K]{
		name: name,
		encode: func(id K) ([]byte, error) {
			if uuid.UUID(id) == uuid.Nil {
				return nil, ErrEmptyID
			}
			return uuid.UUID(id).MarshalText()
		},
		decode: func(key []byte) (K, error) {
			id, err := uuid.ParseBytes(key)
			if err != nil || !wellEnclosed(key) { // The error's text can quote the key.
				return K{}, errors.New("want a UUID as text")
			}
			return K(id), nil
		},
	}
}

// wellEnclosed checks the first and last of 38 bytes, which uuid.ParseBytes passes over whatever they are.
func wellEnclosed(key []byte) bool {
	return len(key) != 38 || (key[0] == '{' && key[37] == '}') || (key[0] == '"' && key[37] == '"')
}
