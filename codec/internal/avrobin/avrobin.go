// Package avrobin reads and writes Avro's binary encoding, with errors that
// hold no part of the value.
//
// A library maps Go values to and from the program's own schema. A value that was
// written with another schema is first rewritten, as bytes, in the program's own.
package avrobin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/avro"

	"github.com/keyweir/keyweir/codec/internal/malformed"
)

// Schema is a program's own schema, for values of type V.
type Schema[V any] struct {
	compiled *avro.Schema
	root     *node
	hasMap   bool
	isKey    bool
}

// Parse takes what Java takes. A default that does not fit its type counts as none.
func Parse[V any](text string) (*Schema[V], error) {
	var p parser
	root, tree, err := p.parse(text)
	if err != nil {
		return nil, err
	}
	for _, f := range p.fields {
		if _, ok := f.appendDefault(nil, 0); !ok {
			delete(f.json, "default")
		}
	}
	cleaned, err := json.Marshal(tree)
	if err != nil {
		return nil, err
	}
	compiled, err := avro.Parse(string(cleaned), avro.WithLaxNames(nil))
	if err != nil {
		return nil, err
	}
	return &Schema[V]{compiled: compiled, root: root, hasMap: p.hasMap}, nil
}

// CheckFields returns an error if a field of V looks meant for a field of the
// schema but does not match it, and so would always be read as zero. It also
// makes later readers refuse a null that V would turn into a real value.
func (s *Schema[V]) CheckFields() error {
	if t := reflect.TypeFor[V](); !canBeNil(t) {
		s.root.noNull = fmt.Errorf("the value is null: read it as *%v, which can be nil", t)
	}
	return fieldChecker{}.check(reflect.TypeFor[V](), s.root)
}

// ForKeys returns a schema whose readers never give one value for two different
// ones: they fill in no default, skip no field, and round nothing.
func (s Schema[V]) ForKeys() (*Schema[V], error) {
	if s.hasMap {
		return nil, errors.New("a key cannot hold a map, whose bytes have no fixed order")
	}
	s.isKey = true
	return &s, nil
}

// Canonical returns the schema's Parsing Canonical Form.
func (s *Schema[V]) Canonical() []byte { return s.compiled.Canonical() }

// IsBytes reports whether a value is nothing but bytes.
func (s *Schema[V]) IsBytes() bool { return s.root.kind == "bytes" }

// Append appends the encoding of value to dst.
func (s *Schema[V]) Append(dst []byte, value V) ([]byte, error) {
	data, err := s.compiled.AppendEncode(dst, &value)
	if err != nil {
		return nil, fmt.Errorf("avro: encoding %T: %s", value, describe(err))
	}
	return data, nil
}

// Reader reads what one writer wrote.
type Reader[V any] struct {
	// Mismatch says why no value of this writer can be read, or is nil.
	Mismatch error
	// Rewrites reports whether the writer's bytes can differ from the reader's own.
	Rewrites bool
	// IsBytes reports whether the writer's values are nothing but bytes.
	IsBytes bool

	own            *Schema[V]
	rewrite, check step
	checksNulls    bool // rewrite must run even if it changes nothing
}

// Reader parses a writer's schema, which may use the named types of imports.
func (s *Schema[V]) Reader(writer string, imports []string) (*Reader[V], error) {
	root, _, err := new(parser).parse(slices.Concat(imports, []string{writer})...)
	if err != nil {
		return nil, err
	}
	r := &Reader[V]{own: s, IsBytes: root.kind == "bytes"}
	rs := resolver{exact: s.isKey, pairs: map[[2]*node]*resolved{}}
	r.rewrite, r.Mismatch = rs.resolve(root, s.root)
	r.Rewrites, r.checksNulls = rs.changes, rs.checksNulls
	r.check, _ = rs.resolve(root, root) // a schema always reads itself
	return r, nil
}

// Decode reads one value that fills data. It skips fields that V lacks. The error
// wraps [malformed.Err] if data is no value of the writer's schema.
func (r *Reader[V]) Decode(data []byte) (zero V, _ error) {
	value, err := r.decode(data)
	if err == nil {
		return value, nil
	}
	if _, corrupt := r.check.run(data); errors.Is(corrupt, malformed.Err) {
		err = corrupt
	}
	return zero, fmt.Errorf("avro: decoding %T: %w", zero, err)
}

func (r *Reader[V]) decode(data []byte) (value V, err error) {
	if r.Rewrites || r.checksNulls || r.own.isKey {
		if data, err = r.rewrite.run(data); err != nil {
			return value, err
		}
	}
	rest, err := r.own.compiled.Decode(data, &value, avro.SkipUnknown())
	if err != nil {
		return value, errors.New(describe(err))
	}
	if len(rest) > 0 {
		return value, fmt.Errorf("%d bytes follow the value", len(rest))
	}
	if r.own.isKey {
		if again, err := r.own.Append(nil, value); err != nil || !bytes.Equal(again, data) {
			return value, errors.New("the Go type cannot hold the whole key: it needs every field, and a pointer for one that can be null")
		}
	}
	return value, nil
}

// describe stands in for the library's own text, which may quote the value.
func describe(err error) string {
	what := "the value does not fit the schema"
	if _, ok := errors.AsType[*avro.ShortBufferError](err); ok {
		what = "the data ends too soon"
	}
	misfit, ok := errors.AsType[*avro.SemanticError](err)
	if !ok {
		return what
	}
	if misfit.Field != "" {
		what += fmt.Sprintf(" at field %.200q", misfit.Field)
	}
	if misfit.GoType != nil && misfit.AvroType != "" {
		what += fmt.Sprintf(" (Go %v, Avro %s)", misfit.GoType, misfit.AvroType)
	}
	return what
}
