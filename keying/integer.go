package keying

import (
	"encoding/binary"
	"errors"
	"strconv"
)

// Integer is any integer type.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Int64 returns an entity whose key is eight big-endian bytes, as Java's
// LongSerializer writes them. No ID is empty, not even 0.
func Int64[K ~int64](name string) Entity[K] {
	return Entity[K]{
		name:   name,
		encode: func(id K) ([]byte, error) { return binary.BigEndian.AppendUint64(nil, uint64(id)), nil },
		decode: func(key []byte) (K, error) {
			if len(key) != 8 {
				return 0, errors.New("want 8 bytes; for numbers written as text, use keying.Decimal")
			}
			return K(binary.BigEndian.Uint64(key)), nil
		},
	}
}

// Int32 returns an entity whose key is four big-endian bytes, as Java's
// IntegerSerializer writes them. No ID is empty, not even 0.
func Int32[K ~int32](name string) Entity[K] {
	return Entity[K]{
		name:   name,
		encode: func(id K) ([]byte, error) { return binary.BigEndian.AppendUint32(nil, uint32(id)), nil },
		decode: func(key []byte) (K, error) {
			if len(key) != 4 {
				return 0, errors.New("want 4 bytes; for numbers written as text, use keying.Decimal")
			}
			return K(binary.BigEndian.Uint32(key)), nil
		},
	}
}

// Decimal returns an entity whose key is its ID as base-10 text, such as "42".
// No ID is empty, not even 0. Decode refuses a number that does not fit in K.
func Decimal[K Integer](name string) Entity[K] {
	return Entity[K]{name: name, encode: encodeDecimal[K], decode: decodeDecimal[K]}
}

func encodeDecimal[K Integer](id K) ([]byte, error) {
	if id < 0 {
		return strconv.AppendInt(nil, int64(id), 10), nil
	}
	return strconv.AppendUint(nil, uint64(id), 10), nil
}

// decodeDecimal does not pass on strconv's errors, because they quote the key.
func decodeDecimal[K Integer](key []byte) (K, error) {
	if n, err := strconv.ParseInt(string(key), 10, 64); err == nil {
		if id := K(n); int64(id) == n && (id < 0) == (n < 0) {
			return id, nil
		}
	} else if n, err := strconv.ParseUint(string(key), 10, 64); err == nil {
		if id := K(n); uint64(id) == n && id > 0 {
			return id, nil
		}
	}
	return 0, errors.New("want a base-10 number that fits the ID's type")
}
