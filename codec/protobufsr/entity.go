package protobufsr

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyweir/keyweir/codec/protobuf"
	"github.com/keyweir/keyweir/codec/registry"
	"github.com/keyweir/keyweir/keying"
)

// NewEntity returns an entity whose keys are messages with a schema ID. Its
// arguments are those of [New], and the subject is usually the topic's name
// followed by "-key". See [registry.NewEntity].
//
// Two different keys never give one ID: the writer's message must have the same
// fields as T, and no others.
func NewEntity[T any, M protobuf.Message[T]](
	name string, cfg registry.Config, source string, references ...sr.SchemaReference,
) (keying.Entity[M], error) {
	format, err := newFormat[T, M](source, references, proto.MarshalOptions{Deterministic: true})
	if err != nil {
		return keying.Entity[M]{}, err
	}
	anyVersion := format.Reader
	format.Reader = func(writer string, imports []string) (func([]byte) (M, error), error) {
		if err := checkSameFields(writer, M(new(T)).ProtoReflect().Descriptor()); err != nil {
			return nil, err
		}
		read, err := anyVersion(writer, imports)
		return func(payload []byte) (M, error) {
			id, err := read(payload)
			if err == nil && hasUnknownFields(id) {
				return nil, fmt.Errorf("protobufsr: the key has a field that %T lacks", id)
			}
			return id, err
		}, err
	}
	return registry.NewEntity(name, cfg, format)
}

func checkSameFields(writer string, own protoreflect.MessageDescriptor) error {
	m, path, err := findMessage(writer, string(own.FullName()))
	if err != nil {
		return err
	}
	for _, i := range path {
		m = m.nested[i]
	}
	same := len(m.fields) == own.Fields().Len()
	for number, theirs := range m.fields {
		ours := own.Fields().ByNumber(number)
		if same = same && ours != nil && string(ours.Name()) == theirs.GetName(); !same {
			break
		}
		switch {
		case ours.Message() != nil:
			same = strings.HasSuffix("."+theirs.GetTypeName(), "."+string(ours.Message().Name()))
		case ours.Enum() != nil:
			same = strings.HasSuffix("."+theirs.GetTypeName(), "."+string(ours.Enum().Name()))
		default:
			same = theirs.Type != nil && protoreflect.Kind(theirs.GetType()) == ours.Kind()
		}
	}
	if !same {
		return fmt.Errorf("its %s has other fields than the program's", own.FullName())
	}
	return nil
}

// hasUnknownFields looks at every depth.
func hasUnknownFields(m proto.Message) bool {
	known := m.ProtoReflect().New().Interface()
	whole, _ := proto.Marshal(m) // a message that was just decoded can be encoded
	_ = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(whole, known)
	return !proto.Equal(m, known)
}
