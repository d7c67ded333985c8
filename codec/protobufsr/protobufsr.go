// Package protobufsr is the codec for Protocol Buffers messages whose schemas
// are in a Schema Registry. Package registry describes its errors.
package protobufsr

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/internal/malformed"
	"github.com/keyweir/keyweir/codec/protobuf"
	"github.com/keyweir/keyweir/codec/registry"
)

// ErrOtherMessage says that a record holds another message of the same .proto
// file. On a topic with several types, a codec that wraps this one can answer it
// with [keyweir.ErrSkip].
var ErrOtherMessage = errors.New("the record holds another message type")

// New returns the codec for *T, as in New[orderpb.Order](cfg, source). The
// source is the text of the .proto file that defines T, and references name the
// registered files that it imports. A codec that only decodes needs neither.
//
// A record is read if its message has T's full name, wherever that message
// stands in the writer's version of the file.
func New[T any, M protobuf.Message[T]](cfg registry.Config, source string, references ...sr.SchemaReference) (keyweir.Codec[M], error) {
	format, err := newFormat[T, M](source, references, proto.MarshalOptions{})
	if err != nil {
		return nil, err
	}
	return registry.New(cfg, format)
}

func newFormat[T any, M protobuf.Message[T]](
	source string, references []sr.SchemaReference, marshal proto.MarshalOptions,
) (none registry.Format[M], _ error) {
	name := string(M(new(T)).ProtoReflect().Descriptor().FullName())
	var indexes []byte
	if source != "" {
		_, path, err := findMessage(source, name)
		if err != nil {
			return none, fmt.Errorf("protobufsr: bad source: %w", err)
		}
		indexes = encodePath(path)
	}
	return registry.Format[M]{
		Schema: sr.Schema{Type: sr.TypeProtobuf, Schema: source, References: slices.Clone(references)},
		Append: func(dst []byte, value M) ([]byte, error) {
			data, err := marshal.MarshalAppend(append(dst, indexes...), value)
			if err != nil {
				return nil, fmt.Errorf("protobufsr: encoding %s: %w", name, err)
			}
			return data, nil
		},
		Reader: func(writer string, _ []string) (func([]byte) (M, error), error) {
			return reader(protobuf.New[T, M](), writer, name)
		},
	}, nil
}

func reader[M any](plain keyweir.Codec[M], writer, name string) (func([]byte) (M, error), error) {
	file, _, err := findMessage(writer, name)
	if err != nil {
		return nil, err
	}
	return func(payload []byte) (zero M, _ error) {
		path, data, err := decodePath(payload)
		if err != nil {
			return zero, fmt.Errorf("protobufsr: decoding %s: %w", name, err)
		}
		held, err := file.identify(path, data, name)
		if err == nil && held.name != name {
			err = ErrOtherMessage
		}
		if err != nil {
			return zero, fmt.Errorf("protobufsr: decoding %s: %w", name, err)
		}
		value, err := plain.Decode(context.Background(), data, nil)
		if err != nil {
			return zero, fmt.Errorf("%w: %w", err, malformed.Err)
		}
		return value, nil
	}, nil
}
