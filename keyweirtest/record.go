package keyweirtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/keying"
)

// Record is an encoded record, for [Cluster.Write] and [Call]. Make one with
// [RecordOf], [ExternalRecord] or [Tombstone], and change its fields at will. A
// literal serves for bytes that no codec would write.
type Record struct {
	Topic     string
	Key       []byte
	Value     []byte // nil for a tombstone
	Headers   keyweir.Headers
	Timestamp time.Time // Default: now.

	partitioner keying.Partitioner
	err         error // reported where the record is used
}

// RecordOf returns the record that a producer would send for value.
func RecordOf[K, V any](topic keyweir.Topic[K, V], value V) Record {
	id, ok := topic.IDOf(value)
	if !ok {
		return Record{Topic: topic.Name(), err: cmp.Or(topic.Validate(), errors.New("its values do not give their key: use ExternalRecord"))}
	}
	return ExternalRecord(topic, id, value)
}

// EventRecord is [RecordOf] for a topic of an interface type, whose concrete events
// Go's type inference would refuse.
func EventRecord[K, V any](topic keyweir.Topic[K, V], event any) Record {
	value, ok := event.(V)
	if !ok {
		return Record{Topic: topic.Name(), err: fmt.Errorf("a %T is not one of its events", event)}
	}
	return RecordOf(topic, value)
}

// ExternalRecord returns a record with the given ID as its key, as another
// system writes them to a topic from [keyweir.ExternalTopic] or [keyweir.RawTopic].
func ExternalRecord[K, V any](topic keyweir.Topic[K, V], id K, value V) Record {
	r := Tombstone(topic, id)
	if r.err != nil {
		return r
	}
	if r.Value, r.Headers, r.err = topic.Codec().Encode(context.Background(), value, nil); r.Value == nil {
		r.Value = []byte{}
	}
	return r
}

// Tombstone returns the record that deletes id.
func Tombstone[K, V any](topic keyweir.Topic[K, V], id K) Record {
	r := Record{Topic: topic.Name(), partitioner: topic.Partitioner(), err: topic.Validate()}
	if r.err == nil {
		r.Key, r.err = topic.Entity().Encode(id)
	}
	return r
}

func (r Record) wire() (*kgo.Record, error) {
	if r.err != nil {
		return nil, fmt.Errorf("encoding a record for topic %q: %w", r.Topic, r.err)
	}
	return &kgo.Record{Topic: r.Topic, Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: cmp.Or(r.Timestamp, time.Now())}, nil
}

// Send writes the values to the topic in order, and waits until they are stored.
func Send[K, V any](c *Cluster, topic keyweir.Topic[K, V], values ...V) {
	c.t.Helper()
	records := make([]Record, len(values))
	for i, value := range values {
		records[i] = RecordOf(topic, value)
	}
	c.Write(records...)
}

// Write writes the records in order, each to its key's partition, and waits
// until they are stored.
func (c *Cluster) Write(records ...Record) {
	c.t.Helper()
	wire, partitions := make([]*kgo.Record, len(records)), map[string]int{}
	for i, r := range records {
		var err error
		if wire[i], err = r.wire(); err != nil {
			c.must("writing", err)
		}
		if partitions[r.Topic] == 0 {
			partitions[r.Topic] = c.partitions(r.Topic)
		}
		wire[i].Partition = int32(r.partitioner.Partition(r.Key, partitions[r.Topic]))
	}
	ctx, cancel := c.wait()
	defer cancel()
	c.must("writing", c.cl.ProduceSync(ctx, wire...).FirstErr())
}
