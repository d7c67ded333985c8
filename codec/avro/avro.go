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
	own, err := avro.Parse(schema)
	if err != nil {
		return nil, fmt.Errorf("avro: bad schema: %w", err)
	}
	c := codec[V]{own: own, prefix: prefixOf(own), readers: map[prefix]*avro.Schema{}}
	for i, text := range otherVersions {
		writer, err := avro.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("avro: bad otherVersions[%d]: %w", i, err)
		}
		if c.readers[prefixOf(writer)], err = avro.Resolve(writer, own); err != nil {
			return nil, fmt.Errorf("avro: the schema cannot read otherVersions[%d]: %w", i, err)
		}
	}
	c.readers[c.prefix] = own
	return c, nil
}

// prefix is a two-byte marker and a little-endian CRC-64-AVRO fingerprint.
type prefix [10]byte

func prefixOf(schema *avro.Schema) prefix {
	hash := avro.NewRabin()
	_, _ = hash.Write(schema.Canonical()) // a hash never fails
	return prefix(binary.LittleEndian.AppendUint64([]byte{0xC3, 0x01}, hash.Sum64()))
}

type codec[V any] struct {
	own     *avro.Schema
	prefix  prefix
	readers map[prefix]*avro.Schema
}

func (c codec[V]) Encode(_ context.Context, value V, headers keyweir.Headers) ([]byte, keyweir.Headers, error) {
	data, err := avrobin.Append(append(make([]byte, 0, 128), c.prefix[:]...), c.own, value)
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
	return avrobin.Decode[V](reader, body)
}
