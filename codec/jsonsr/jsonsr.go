// Package jsonsr is the codec for JSON values and keys whose JSON Schemas are in a
// Schema Registry. Package registry describes its errors.
package jsonsr

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/internal/malformed"
	"github.com/keyweir/keyweir/codec/registry"
	"github.com/keyweir/keyweir/internal/jsonread"
	"github.com/keyweir/keyweir/keying"
)

// New returns a codec that writes and reads values as [keyweir.JSON] does, after a schema ID.
// It refuses to write a value that breaks schema, since other readers may check. It reads
// values of any JSON Schema without checking them.
//
// The schema is draft 7 unless it names another, and may refer only to itself. If it is
// empty, the codec can only decode.
func New[V any](cfg registry.Config, schema string) (keyweir.Codec[V], error) {
	if err := cmp.Or(jsonread.CheckType(reflect.TypeFor[V]()), jsonread.CheckExported(reflect.TypeFor[V]())); err != nil {
		return nil, fmt.Errorf("jsonsr: %w", err)
	}
	f, err := format(schema, func(value V) ([]byte, error) { return json.Marshal(value) }, jsonread.Value[V])
	if err != nil {
		return nil, err
	}
	return registry.New(cfg, f)
}

// NewEntity returns an entity whose keys are those of [keying.JSON], after a schema ID.
// The subject is usually the topic's name followed by "-key". See [registry.NewEntity].
func NewEntity[K any](name string, cfg registry.Config, schema string) (none keying.Entity[K], _ error) {
	bare := keying.JSON[K](name)
	if err := bare.Validate(); err != nil {
		return none, err
	}
	f, err := format(schema, bare.Encode, jsonread.Key[K])
	if err != nil {
		return none, err
	}
	return registry.NewEntity(name, cfg, f)
}

func format[V any](schema string, encode func(V) ([]byte, error), decode func([]byte) (V, error)) (f registry.Format[V], _ error) {
	f.Schema = sr.Schema{Type: sr.TypeJSON, Schema: strings.TrimPrefix(schema, "\ufeff")}
	own, err := compile(cmp.Or(f.Schema.Schema, "{}"))
	if err != nil {
		return f, fmt.Errorf("jsonsr: bad schema: %w", err)
	}
	f.Append = func(dst []byte, value V) ([]byte, error) {
		data, err := encode(value)
		if err == nil {
			err = validate(own, data)
		}
		if err != nil {
			return nil, fmt.Errorf("jsonsr: encoding %T: %w", value, err)
		}
		return append(dst, data...), nil
	}
	read := func(payload []byte) (zero V, _ error) {
		value, err := decode(payload)
		if err == nil {
			return value, nil
		}
		if !json.Valid(jsonread.Trim(payload)) {
			err = fmt.Errorf("%w: it is not JSON", malformed.Err)
		}
		return zero, fmt.Errorf("jsonsr: decoding %T: %w", zero, err)
	}
	f.Reader = func(string, []string) (func([]byte) (V, error), error) { return read, nil }
	return f, nil
}
