// Package avro is the codec for Avro values without a Schema Registry. For a
// topic that uses one, see package avrosr.
//
// Go types map to Avro as [github.com/twmb/avro] describes: struct fields are
// matched by their "avro" tags.
package avro

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/avro"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/internal/avrobin"
)

// New returns a codec for Avro's single-object encoding, in which each value
// starts with the fingerprint of its schema. It writes with schema, and reads
// values written with schema or with any of the other versions, older or newer.
// A value with any other fingerprint is an error, so give readers a new version
// before a writer uses it.
func New[V any](schema string, otherVersions ...string) (keyweir.Codec[V], error) {
	own, err := avrobin.Parse[V](schema)
	if err != nil {
		return nil, fmt.Errorf("avro: bad schema: %w", err)
	}
	if err := own.CheckFields(); err != nil {
		return nil, fmt.Errorf("avro: %w", err)
	}
	c := codec[V]{own: own, prefix: prefixOf(own), readers: map[prefix]*avrobin.Reader[V]{}}
	if c.readers[c.prefix], err = own.Reader(schema, nil); err != nil {
		return nil, fmt.Errorf("avro: bad schema: %w", err)
	}
	earlier := map[prefix]*avrobin.Schema[V]{c.prefix: own}
	for i, text := range otherVersions {
		writer, err := avrobin.Parse[V](text)
		if err != nil {
			return nil, fmt.Errorf("avro: bad otherVersions[%d]: %w", i, err)
		}
		reader, _ := own.Reader(text, nil) // fails only for text that does not parse
		if reader.Mismatch != nil {
			return nil, fmt.Errorf("avro: the schema cannot read otherVersions[%d]: %w", i, reader.Mismatch)
		}
		fingerprint := prefixOf(writer)
		if twin, ok := earlier[fingerprint]; !ok {
			earlier[fingerprint], c.readers[fingerprint] = writer, reader
		} else if asTwin, _ := twin.Reader(text, nil); asTwin.Rewrites {
			return nil, fmt.Errorf("avro: otherVersions[%d] differs from another version only in a logical type, "+
				"so their values cannot be told apart: rename the field that changed", i)
		}
	}
	return c, nil
}

// prefix is a two-byte marker and a little-endian CRC-64-AVRO fingerprint.
type prefix [10]byte

func prefixOf[V any](schema *avrobin.Schema[V]) prefix {
	hash := avro.NewRabin()
	_, _ = hash.Write(schema.Canonical()) // a hash never fails
	return prefix(binary.LittleEndian.AppendUint64([]byte{0xC3, 0x01}, hash.Sum64()))
}

type codec[V any] struct {
	own     *avrobin.Schema[V]
	prefix  prefix
	readers map[prefix]*avrobin.Reader[V]
}

func (c codec[V]) Encode(_ context.Context, value V, headers keyweir.Headers) ([]byte, keyweir.Headers, error) {
	data, err := c.own.Append(append(make([]byte, 0, 128), c.prefix[:]...), value)
	return data, headers, err
}

func (c codec[V]) Decode(_ context.Context, data []byte, _ keyweir.Headers) (zero V, _ error) {
	_, body, err := avro.SingleObjectFingerprint(data)
	if err != nil {
		return zero, errors.New("avro: the value is not in single-object encoding: if it comes with a Schema Registry ID, use package avrosr")
	}
	reader, ok := c.readers[prefix(data)]
	if !ok {
		return zero, errors.New("avro: the value was written with an unknown schema: pass that version to avro.New")
	}
	return reader.Decode(body)
}
