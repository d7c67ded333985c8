// Package avrosr is the codec for Avro values whose schemas are in a Schema
// Registry. Package registry describes its errors.
//
// Go types map to Avro as [github.com/twmb/avro] describes: struct fields are
// matched by their "avro" tags.
package avrosr

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/internal/avrobin"
	"github.com/keyweir/keyweir/codec/registry"
)

// New returns a codec that writes with schema, and reads any version that
// Avro's rules resolve to it. The schema must define all its named types, but
// other writers' schemas may use references.
func New[V any](cfg registry.Config, schema string) (keyweir.Codec[V], error) {
	own, err := avro.Parse(schema)
	if err != nil {
		return nil, fmt.Errorf("avrosr: bad schema: %w", err)
	}
	return registry.New(cfg, registry.Format[V]{
		Schema: sr.Schema{Type: sr.TypeAvro, Schema: schema},
		Append: appender[V](own),
		Reader: func(writer string, imports []string) (func([]byte) (V, error), error) {
			return reader[V](own, writer, imports)
		},
	})
}

// isBytes reports the one schema that Confluent's clients treat specially: they
// leave out the length of a value that is nothing but bytes.
func isBytes(schema *avro.Schema) bool { return string(schema.Canonical()) == `"bytes"` }

func appender[V any](own *avro.Schema) func([]byte, V) ([]byte, error) {
	bare := isBytes(own)
	return func(dst []byte, value V) ([]byte, error) {
		data, err := avrobin.Append(dst, own, value)
		if err == nil && bare {
			_, n := binary.Varint(data[len(dst):])
			data = slices.Delete(data, len(dst), len(dst)+n)
		}
		return data, err
	}
}

func reader[V any](own *avro.Schema, text string, imports []string) (func([]byte) (V, error), error) {
	var names avro.SchemaCache
	for _, imported := range imports {
		if _, err := names.Parse(imported); err != nil {
			return nil, err
		}
	}
	writer, err := names.Parse(text)
	if err != nil {
		return nil, err
	}
	resolved, err := avro.Resolve(writer, own)
	if err != nil {
		return nil, err
	}
	bare := isBytes(writer)
	return func(payload []byte) (V, error) {
		if bare {
			payload = append(binary.AppendVarint(nil, int64(len(payload))), payload...)
		}
		return avrobin.Decode[V](resolved, payload)
	}, nil
}
