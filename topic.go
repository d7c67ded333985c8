package keyweir

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/keyweir/keyweir/keying"
)

// Topic describes a Kafka topic whose records are about an entity with IDs of
// type K and have values of type V. It is an immutable value, usually declared
// once at package level and shared by producers and consumers. Values are JSON
// unless [Topic.WithCodec] says otherwise. Declaring a topic does not create it.
type Topic[K, V any] struct {
	name        string
	entity      keying.Entity[K]
	idOf        func(V) K
	external    bool
	codec       Codec[V]
	partitioner keying.Partitioner
	tenantOf    func(K, V) string
}

// NewTopic describes a topic whose key is derived from its value: idOf returns
// the ID of the entity that a value is about. Values are JSON and keys are
// placed as the Java client places them, unless told otherwise.
func NewTopic[K, V any](name string, entity keying.Entity[K], idOf func(V) K) Topic[K, V] {
	return Topic[K, V]{name: name, entity: entity, idOf: idOf, codec: JSON[V]()}
}

// ExternalTopic describes someone else's topic, such as a change-data-capture
// feed, whose values do not give their key. It can be read but not sent to.
// Name the value type and let the ID type follow from the entity:
//
//	keyweir.ExternalTopic[Row]("db.orders", Order)
func ExternalTopic[V, K any](name string, entity keying.Entity[K]) Topic[K, V] {
	return Topic[K, V]{name: name, entity: entity, external: true, codec: JSON[V]()}
}

// RawTopic describes a topic that is read undecoded. It cannot be sent to.
func RawTopic(name string) Topic[string, []byte] {
	return ExternalTopic[[]byte](name, keying.String[string]("key")).WithCodec(Raw())
}

// WithCodec returns a copy of t whose values use codec.
func (t Topic[K, V]) WithCodec(codec Codec[V]) Topic[K, V] {
	t.codec = codec
	return t
}

// WithPartitioner returns a copy of t whose keys are placed by p. Every
// producer of a topic, in any language, must place keys the same way.
func (t Topic[K, V]) WithPartitioner(p keying.Partitioner) Topic[K, V] {
	t.partitioner = p
	return t
}

// WithName returns a copy of t under another name, such as one with an
// environment's prefix.
func (t Topic[K, V]) WithName(name string) Topic[K, V] {
	t.name = name
	return t
}

// WithTenant returns a copy of t whose records belong to tenants, such as users or
// customers. A consumer gives its free workers to the tenants in turn, so that one
// with a flood of records delays no other. Order is still by key.
//
// tenantOf must be quick, and is called more than once for a record, as is the
// codec. It is not called for a tombstone.
func (t Topic[K, V]) WithTenant(tenantOf func(id K, value V) string) Topic[K, V] {
	t.tenantOf = tenantOf
	return t
}

// HasTenants reports whether t has a function from [Topic.WithTenant].
func (t Topic[K, V]) HasTenants() bool { return t.tenantOf != nil }

// TenantOf returns a record's tenant, or "" if t has none.
func (t Topic[K, V]) TenantOf(id K, value V) string {
	if t.tenantOf == nil {
		return ""
	}
	return t.tenantOf(id, value)
}

// Name returns the topic's name in Kafka.
func (t Topic[K, V]) Name() string { return t.name }

// Entity returns what the topic's records are about.
func (t Topic[K, V]) Entity() keying.Entity[K] { return t.entity }

// Codec returns the codec of the topic's values.
func (t Topic[K, V]) Codec() Codec[V] { return t.codec }

// Partitioner returns how the topic's keys are placed.
func (t Topic[K, V]) Partitioner() keying.Partitioner { return t.partitioner }

// External reports whether t came from [ExternalTopic] or [RawTopic].
func (t Topic[K, V]) External() bool { return t.external }

// IDOf returns the ID of the entity that value is about, or false for an
// external topic.
func (t Topic[K, V]) IDOf(value V) (id K, ok bool) {
	if t.idOf == nil {
		return id, false
	}
	return t.idOf(value), true
}

var legalTopicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// Validate reports what is wrong with the description, such as a value type
// that the JSON codec could send but never read. Producers and consumers call
// it for you.
func (t Topic[K, V]) Validate() error {
	switch {
	case t.name == "":
		return errors.New("topic has no name: make it with keyweir.NewTopic, ExternalTopic or RawTopic")
	case !legalTopicName.MatchString(t.name) || t.name == "." || t.name == "..":
		return fmt.Errorf("topic name %.260q is not legal in Kafka: use up to 249 letters, digits, '.', '_' and '-'", t.name)
	case t.entity.Name() == "":
		return fmt.Errorf("topic %q has no named entity: make one with package keying", t.name)
	case t.idOf == nil && !t.external:
		return fmt.Errorf("topic %q has a nil idOf function: give one, or use keyweir.ExternalTopic", t.name)
	case t.codec == nil:
		return fmt.Errorf("topic %q has a nil codec", t.name)
	}
	if err := t.entity.Validate(); err != nil {
		return fmt.Errorf("topic %q: %w", t.name, err)
	}
	if codec, ok := t.codec.(interface{ validate() error }); ok {
		if err := codec.validate(); err != nil {
			return fmt.Errorf("topic %q: %w", t.name, err)
		}
	}
	return nil
}
