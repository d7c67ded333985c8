package consumer

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/eventtype"
)

// Case is the handler of one event type, made by [On] or [OnDelete].
type Case[K any] struct {
	event reflect.Type // nil for tombstones
	fn    func(context.Context, Message[K, any]) error
}

// On handles the events of type E.
func On[K, E any](fn func(context.Context, Message[K, E]) error) Case[K] {
	c := Case[K]{event: reflect.TypeFor[E]()}
	if fn != nil {
		c.fn = func(ctx context.Context, m Message[K, any]) error { return fn(ctx, withValue(m, m.Value.(E))) }
	}
	return c
}

// OnDelete handles tombstones. Without it, a tombstone is a permanent failure.
func OnDelete[K any](fn func(context.Context, Message[K, any]) error) Case[K] { return Case[K]{fn: fn} }

// HandleEvents makes a handler for a topic whose codec is a [keyweir.EventCodec].
// It needs one case for each of that codec's types. A key's events are in order,
// whatever their types.
func HandleEvents[K, V any](topic keyweir.Topic[K, V], cases ...Case[K]) Handler {
	byType := map[reflect.Type]Case[K]{}
	for _, c := range cases {
		byType[c.event] = c
	}
	h := Handle(topic, func(ctx context.Context, m Message[K, V]) error {
		c, ok := byType[reflect.TypeOf(m.Value)]
		if !ok {
			return Permanent(errors.New("the record is a tombstone, and the handler has no consumer.OnDelete"))
		}
		return c.fn(ctx, withValue(m, any(m.Value)))
	})
	return h.with(checkCases(topic.Codec(), cases), func(*engine.Spec) {})
}

func checkCases[K, V any](codec keyweir.Codec[V], cases []Case[K]) error {
	lister, ok := codec.(eventtype.Lister)
	if !ok || reflect.TypeFor[V]().Kind() != reflect.Interface {
		return errors.New("HandleEvents needs a topic of an interface type, with a codec from keyweir.EventsByHeader or EventsByField")
	}
	handled := map[reflect.Type]bool{nil: false}
	for _, event := range lister.EventTypes() {
		handled[event] = false
	}
	for i, c := range cases {
		twice, known := handled[c.event]
		switch {
		case c.fn == nil:
			return fmt.Errorf("the function of case %d is nil", i+1)
		case !known:
			return fmt.Errorf("%v is not one of the codec's event types", c.event)
		case twice:
			return fmt.Errorf("case %d has the same type as an earlier one", i+1)
		}
		handled[c.event] = true
	}
	for _, event := range lister.EventTypes() {
		if !handled[event] {
			return fmt.Errorf("events of type %v have no case: add one with consumer.On, or leave the type out of the codec and use SkipUnknown", event)
		}
	}
	return nil
}

func withValue[K, V, W any](m Message[K, V], value W) Message[K, W] {
	return Message[K, W]{
		Key: m.Key, Value: value, NoKey: m.NoKey, Tombstone: m.Tombstone, Topic: m.Topic, Partition: m.Partition, Offset: m.Offset,
		Timestamp: m.Timestamp, Headers: m.Headers, Attempt: m.Attempt,
	}
}
