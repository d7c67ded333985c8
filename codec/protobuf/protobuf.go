// Package protobuf is the codec for plain Protocol Buffers messages. For a topic
// that uses a Schema Registry, see package protobufsr.
package protobuf

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/keyweir/keyweir"
)

// Message is a pointer to the generated message type T.
type Message[T any] interface {
	*T
	proto.Message
}

// New returns the codec for *T, as in New[orderpb.Order](). Fields that T does
// not know survive decoding and encoding again. An empty or nil message is sent
// as an empty value, never as a tombstone.
func New[T any, M Message[T]]() keyweir.Codec[M] { return codec[T, M]{} }

type codec[T any, M Message[T]] struct{}

func (codec[T, M]) Encode(_ context.Context, value M, headers keyweir.Headers) ([]byte, keyweir.Headers, error) {
	data, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, value)
	if err != nil {
		return nil, nil, fmt.Errorf("protobuf: encoding %T: %w", value, err)
	}
	return data, headers, nil
}

func (codec[T, M]) Decode(_ context.Context, data []byte, _ keyweir.Headers) (M, error) {
	value := M(new(T))
	if err := proto.Unmarshal(data, value); err != nil {
		return nil, fmt.Errorf("protobuf: decoding %T: %w", value, err)
	}
	return value, nil
}
