package interop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"testing"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/keyweir/keyweir/codec/protobuf"
	"github.com/keyweir/keyweir/codec/protobufsr"
)

const source = `syntax = "proto3";
package shop;
message Order {
  map<string, string> tags = 1;
  message Line { string item = 1; int32 count = 2; }
}
message Refund { sint32 cents = 1; }
`

var file = must((&protocompile.Compiler{
	Resolver: &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(map[string]string{"shop.proto": source})},
}).Compile(context.Background(), "shop.proto"))[0]

// These stand in for the types that protoc would generate from source.
type (
	order  struct{ dynamic }
	line   struct{ dynamic }
	refund struct{ dynamic }
)

func (m *order) ProtoReflect() protoreflect.Message  { return m.of("shop.Order") }
func (m *line) ProtoReflect() protoreflect.Message   { return m.of("shop.Order.Line") }
func (m *refund) ProtoReflect() protoreflect.Message { return m.of("shop.Refund") }

type dynamic struct{ message *dynamicpb.Message }

func (d *dynamic) of(name protoreflect.FullName) protoreflect.Message {
	if d.message == nil {
		d.message = dynamicpb.NewMessage(file.FindDescriptorByName(name).(protoreflect.MessageDescriptor))
	}
	return d.message
}

// exchange has each client read what the other wrote, and returns the bytes after the schema ID.
func exchange[T any, M protobuf.Message[T]](c *confluent, asJSON string) (ours, theirs []byte) {
	c.t.Helper()
	value := M(new(T))
	if err := protojson.Unmarshal([]byte(asJSON), value); err != nil {
		c.t.Fatal(err)
	}
	descriptor, name := must(proto.Marshal(protodesc.ToFileDescriptorProto(file))), value.ProtoReflect().Descriptor().FullName()
	codec := must(protobufsr.New[T, M](c.config("value"), source))
	theirs = c.write(request{"descriptor": descriptor, "message": name, "value": json.RawMessage(asJSON)})
	if got, err := codec.Decode(c.t.Context(), theirs, nil); err != nil || !proto.Equal(got, value) {
		c.t.Errorf("keyweir read % x as %v, %v, want %s", theirs, got, err, asJSON)
	}
	ours, _, err := codec.Encode(c.t.Context(), value, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	if got := c.read(request{"descriptor": descriptor, "message": name, "data": ours}); got != asJSON {
		c.t.Errorf("Confluent read %s, want %s", got, asJSON)
	}
	return ours[5:], theirs[5:]
}

func TestProtobufBytesEqualConfluents(t *testing.T) {
	c := start(t)
	if ours, theirs := exchange[order](c, `{"tags":{"a":"b"}}`); !bytes.Equal(ours, theirs) {
		t.Errorf("the first message: keyweir wrote % x, and Confluent % x", ours, theirs)
	}
	if ours, theirs := exchange[refund](c, `{"cents":-5}`); !bytes.Equal(ours, theirs) {
		t.Errorf("the second message: keyweir wrote % x, and Confluent % x", ours, theirs)
	}
}

func TestMessageNestedAfterAMapIsReadBothWays(t *testing.T) {
	ours, theirs := exchange[line](start(t), `{"item":"tea"}`)
	if string(ours) != "\x04\x00\x00\n\x03tea" || string(theirs) != "\x04\x00\x02\n\x03tea" {
		t.Errorf("keyweir wrote % x and Confluent % x, want the paths [0 0] and [0 1]", ours, theirs)
	}
}
