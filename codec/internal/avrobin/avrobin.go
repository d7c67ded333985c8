// Package avrobin reads and writes Avro's binary encoding, with errors that
// hold no part of the value.
package avrobin

import (
	"errors"
	"fmt"

	"github.com/twmb/avro"
)

// Append appends the encoding of value to dst.
func Append[V any](dst []byte, schema *avro.Schema, value V) ([]byte, error) {
	data, err := schema.AppendEncode(dst, &value)
	if err != nil {
		return nil, fmt.Errorf("avro: encoding %T: %s", value, describe(err))
	}
	return data, nil
}

// Decode reads one value that fills data. It skips fields that V lacks.
func Decode[V any](schema *avro.Schema, data []byte) (V, error) {
	var value, zero V
	rest, err := schema.Decode(data, &value, avro.SkipUnknown())
	if err != nil {
		return zero, fmt.Errorf("avro: decoding %T: %s", zero, describe(err))
	}
	if len(rest) > 0 {
		return zero, fmt.Errorf("avro: decoding %T: %d bytes follow the value", zero, len(rest))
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
