package keyweir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/keyweir/keyweir/internal/jsonread"
)

// EventType is one of the kinds of value in a topic. Make it with [Event].
type EventType struct {
	name   string
	goType reflect.Type
	err    error
	decode func(data []byte) (any, error)
}

// Event says that the JSON values named name are of type E.
func Event[E any](name string) EventType {
	return EventType{name, reflect.TypeFor[E](), jsonCodec[E]{}.validate(), func(data []byte) (any, error) { return jsonread.Value[E](data) }}
}

// EventCodec is the codec of a topic with several event types, each of which
// implements the interface V. Values are JSON. A record of an unknown type is
// undecodable, unless [EventCodec.SkipUnknown] says otherwise.
type EventCodec[V any] struct {
	header, field string // one is set
	types         []EventType
	skipUnknown   bool
}

// EventsByHeader tells event types apart by the value of a header.
func EventsByHeader[V any](header string, types ...EventType) EventCodec[V] {
	return EventCodec[V]{header: header, types: slices.Clone(types)}
}

// EventsByField tells event types apart by a string member of the JSON object.
// Sending sets that member, whether or not the Go type has a field for it.
func EventsByField[V any](field string, types ...EventType) EventCodec[V] {
	return EventCodec[V]{field: field, types: slices.Clone(types)}
}

// SkipUnknown returns a copy of c that passes over records of other types. A record
// that names no type at all is still undecodable.
func (c EventCodec[V]) SkipUnknown() EventCodec[V] {
	c.skipUnknown = true
	return c
}

// EventTypes returns the Go types that Decode can give.
func (c EventCodec[V]) EventTypes() []reflect.Type {
	types := make([]reflect.Type, len(c.types))
	for i, t := range c.types {
		types[i] = t.goType
	}
	return types
}

// Encode implements [Codec].
func (c EventCodec[V]) Encode(_ context.Context, value V, headers Headers) ([]byte, Headers, error) {
	goType := reflect.TypeOf(value)
	i := slices.IndexFunc(c.types, func(t EventType) bool { return t.goType == goType || reflect.PointerTo(t.goType) == goType })
	if i < 0 {
		return nil, nil, fmt.Errorf("%v is not one of the topic's event types: add it with keyweir.Event", goType)
	}
	data, err := json.Marshal(value)
	if err != nil || c.header != "" {
		return data, headers.With(c.header, []byte(c.types[i].name)), err
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(data, &members) != nil || members == nil {
		return nil, nil, fmt.Errorf("a %v is not a JSON object, so it cannot have the member %q", goType, c.field)
	}
	members[c.field], _ = json.Marshal(c.types[i].name) // a string cannot fail
	data, err = json.Marshal(members)
	return data, headers, err
}

// Decode implements [Codec].
func (c EventCodec[V]) Decode(_ context.Context, data []byte, headers Headers) (value V, err error) {
	name, err := c.nameOf(data, headers)
	if err != nil {
		return value, err
	}
	i := slices.IndexFunc(c.types, func(t EventType) bool { return t.name == name })
	switch {
	case i < 0 && c.skipUnknown:
		return value, ErrSkip
	case i < 0:
		return value, fmt.Errorf("%w: %.100q", jsonread.ShapeError("the event type is unknown: add it with keyweir.Event, or use SkipUnknown"), name)
	}
	event, err := c.types[i].decode(data)
	if err != nil {
		return value, err
	}
	return event.(V), nil
}

func (c EventCodec[V]) nameOf(data []byte, headers Headers) (name string, _ error) {
	if c.header != "" {
		if value, _ := headers.Get(c.header); len(value) > 0 {
			return string(value), nil
		}
		return "", jsonread.ShapeError(fmt.Sprintf("the record has no header %q to name its event type", c.header))
	}
	members, err := jsonread.Value[map[string]json.RawMessage](data)
	if err != nil {
		return "", err
	}
	if json.Unmarshal(members[c.field], &name) != nil || name == "" {
		return "", jsonread.ShapeError(fmt.Sprintf("the value has no string member %q to name its event type", c.field))
	}
	return name, nil
}

func (c EventCodec[V]) validate() error {
	if c.header == "" && c.field == "" || len(c.types) == 0 {
		return errors.New("a codec of event types needs the name of a header or field, and at least one type")
	}
	for i, t := range c.types {
		switch {
		case t.name == "":
			return fmt.Errorf("event type %d has no name: make it with keyweir.Event", i+1)
		case t.err != nil:
			return t.err
		case t.goType.Kind() == reflect.Interface || !t.goType.AssignableTo(reflect.TypeFor[V]()):
			return fmt.Errorf("event %q is a %v, which is not a concrete type that implements %v", t.name, t.goType, reflect.TypeFor[V]())
		case slices.ContainsFunc(c.types[:i], func(other EventType) bool { return other.name == t.name }):
			return fmt.Errorf("event %q is listed twice", t.name)
		}
	}
	return nil
}
