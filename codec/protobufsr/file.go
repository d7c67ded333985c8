package protobufsr

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

// A message is one that a .proto file defines. The file is a message with no fields.
type message struct {
	name   string // in full
	fields map[protowire.Number]*descriptorpb.FieldDescriptorProto
	nested []*message // as the registry's copy lists them
	hidden int        // further nested messages that a compiler makes for map fields and groups
}

// parseFile takes a file as text, or as the descriptor in base64 that Confluent's
// Python and .NET clients register, which some registries return as they got it.
func parseFile(source string) (*message, error) {
	if data, err := base64.StdEncoding.DecodeString(source); err == nil {
		var file descriptorpb.FileDescriptorProto
		if proto.Unmarshal(data, &file) == nil {
			return newMessage(file.GetPackage(), &descriptorpb.DescriptorProto{NestedType: file.GetMessageType()}, false), nil
		}
	}
	tree, err := parser.Parse("schema", strings.NewReader(source), reporter.NewHandler(nil))
	if err != nil {
		return nil, err
	}
	// Registries accept mistakes, such as a bad option, that do not hide where a message is.
	tolerant := reporter.NewReporter(func(reporter.ErrorWithPos) error { return nil }, nil)
	result, _ := parser.ResultFromAST(tree, false, reporter.NewHandler(tolerant))
	file := result.FileDescriptorProto()
	return newMessage(file.GetPackage(), &descriptorpb.DescriptorProto{NestedType: file.GetMessageType()}, true), nil
}

func newMessage(name string, desc *descriptorpb.DescriptorProto, fromText bool) *message {
	m := &message{name: name, fields: map[protowire.Number]*descriptorpb.FieldDescriptorProto{}}
	groups := map[string]bool{}
	for _, field := range desc.GetField() {
		m.fields[protowire.Number(field.GetNumber())] = field
		if field.GetType() == descriptorpb.FieldDescriptorProto_TYPE_GROUP {
			groups[field.GetTypeName()] = true
		}
	}
	for _, nested := range desc.GetNestedType() {
		// An entry that the text spells out has its option uninterpreted, and so is not hidden.
		if fromText && (nested.GetOptions().GetMapEntry() || groups[nested.GetName()]) {
			m.hidden++
		} else {
			m.nested = append(m.nested, newMessage(strings.TrimPrefix(name+"."+nested.GetName(), "."), nested, fromText))
		}
	}
	return m
}

// findMessage returns a file, and a message's path in it: its index among the
// file's messages, then among those nested in that one, and so on.
func findMessage(source, fullName string) (file *message, path []int, err error) {
	if file, err = parseFile(source); err != nil {
		return nil, nil, err
	}
	for m := file; m == file || m.name != fullName; {
		i := slices.IndexFunc(m.nested, func(n *message) bool { return strings.HasPrefix(fullName+".", n.name+".") })
		if i < 0 {
			return nil, nil, fmt.Errorf("it does not define message %s", fullName)
		}
		path, m = append(path, i), m.nested[i]
	}
	return file, path, nil
}

// fits reports whether m has each field in data, with a type that is written that way.
func (m *message) fits(data []byte) bool {
	for len(data) > 0 {
		number, wire, n := protowire.ConsumeField(data)
		if n < 0 || m.fields[number] == nil || !isWrittenAs(m.fields[number], wire) {
			return false
		}
		data = data[n:]
	}
	return true
}

func isWrittenAs(field *descriptorpb.FieldDescriptorProto, wire protowire.Type) bool {
	switch kind := strings.TrimPrefix(field.GetType().String(), "TYPE_"); {
	case field.GetLabel() == descriptorpb.FieldDescriptorProto_LABEL_REPEATED && wire == protowire.BytesType:
		return true // packed
	case field.Type == nil: // a message or an enum, which the text alone does not tell
		return wire != protowire.Fixed32Type && wire != protowire.Fixed64Type
	case kind == "STRING" || kind == "BYTES":
		return wire == protowire.BytesType
	case kind == "MESSAGE" || kind == "GROUP":
		return wire == protowire.BytesType || wire == protowire.StartGroupType
	case kind == "FLOAT" || strings.HasSuffix(kind, "FIXED32"):
		return wire == protowire.Fixed32Type
	case kind == "DOUBLE" || strings.HasSuffix(kind, "FIXED64"):
		return wire == protowire.Fixed64Type
	}
	return wire == protowire.VarintType
}
