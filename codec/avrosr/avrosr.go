// Package avrosr is the codec for Avro values and keys whose schemas are in a Schema
// Registry. Package registry describes its errors.
//
// Go types map to Avro as [github.com/twmb/avro] describes: struct fields are
// matched by their "avro" tags.
package avrosr

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/internal/avrobin"
	"github.com/keyweir/keyweir/codec/registry"
	"github.com/keyweir/keyweir/keying"
)

// New returns a codec that writes with schema, and reads any value that Avro's
// rules resolve to it. Times and decimals are converted to the schema's unit and
// scale. The schema must define all its named types, but other writers' schemas
// may use references.
func New[V any](cfg registry.Config, schema string) (keyweir.Codec[V], error) {
	own, err := parse[V](schema)
	if err != nil {
		return nil, err
	}
	return registry.New(cfg, format(own, schema))
}

// NewEntity returns an entity whose keys are Avro with a schema ID, as Debezium
// writes them through Confluent's converter. The subject is usually the topic's
// name followed by "-key". See [registry.NewEntity].
//
// Two different keys never give one ID. A key must have the fields of schema and
// no others, whatever their defaults, and K must hold all of it.
func NewEntity[K any](name string, cfg registry.Config, schema string) (none keying.Entity[K], _ error) {
	own, err := parse[K](schema)
	if err != nil {
		return none, err
	}
	if own, err = own.ForKeys(); err != nil {
		return none, fmt.Errorf("avrosr: bad schema: %w", err)
	}
	return registry.NewEntity(name, cfg, format(own, schema))
}

func parse[V any](schema string) (*avrobin.Schema[V], error) {
	own, err := avrobin.Parse[V](schema)
	if err != nil {
		return nil, fmt.Errorf("avrosr: bad schema: %w", err)
	}
	if err := own.CheckFields(); err != nil {
		return nil, fmt.Errorf("avrosr: %w", err)
	}
	return own, nil
}

// format follows Confluent's clients, which leave out the length of a value that is nothing but bytes.
func format[V any](own *avrobin.Schema[V], schema string) registry.Format[V] {
	return registry.Format[V]{
		Schema: sr.Schema{Type: sr.TypeAvro, Schema: strings.TrimPrefix(schema, "\ufeff")},
		Append: func(dst []byte, value V) ([]byte, error) {
			data, err := own.Append(dst, value)
			if err == nil && own.IsBytes() {
				_, n := binary.Varint(data[len(dst):])
				data = slices.Delete(data, len(dst), len(dst)+n)
			}
			return data, err
		},
		Reader: func(writer string, imports []string) (func([]byte) (V, error), error) {
			reader, err := own.Reader(writer, imports)
			if err != nil {
				return nil, err
			}
			return func(payload []byte) (V, error) { return read(reader, payload) }, nil
		},
	}
}

func read[V any](reader *avrobin.Reader[V], payload []byte) (V, error) {
	if reader.IsBytes {
		payload = append(binary.AppendVarint(nil, int64(len(payload))), payload...)
	}
	value, err := reader.Decode(payload)
	if err != nil && reader.Mismatch != nil {
		err = fmt.Errorf("%w: %w", registry.ErrUnknownSchema, err)
	}
	return value, err
}
