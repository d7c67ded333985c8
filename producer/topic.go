package producer

import (
	"fmt"
	"hash/maphash"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/telemetry"
	"github.com/keyweir/keyweir/keying"
)

// topicState is what the senders of one topic share.
type topicState struct {
	client      *Client
	name        string
	partitioner keying.Partitioner
	// seed hashes keys to 64 bits. Two keys that collide share their failures,
	// which can refuse a send needlessly but cannot hide a gap.
	seed           maphash.Seed
	found          atomic.Bool // the latest lookup succeeded
	id             [16]byte    // used by lookups only, which never overlap
	partitionCount atomic.Int32
	send           telemetry.Operation
	skew           telemetry.Sustained // used by watchDeadlines only

	// Guarded by Client.mu.
	lookup     *lookup
	kafka      *connection // the one that has its held records
	held       int         // records in franz-go
	unplaced   int         // those of them that are not in a partition yet
	keys       map[uint64]keyState
	partitions []*partitionState
	queue      queue
}

func (c *Client) newTopicState(name string, partitioner keying.Partitioner) *topicState {
	return &topicState{
		client: c, name: name, partitioner: partitioner, seed: maphash.MakeSeed(), send: telemetry.Send(name),
		keys: map[uint64]keyState{}, queue: queue{maxBytes: c.cfg.MaxBatchBytes},
	}
}

// register returns the shared state of a topic.
func (c *Client) register(name string, partitioner keying.Partitioner) (*topicState, error) {
	stored, ok := c.topics.Load(name)
	if !ok {
		stored, _ = c.topics.LoadOrStore(name, c.newTopicState(name, partitioner))
	}
	t := stored.(*topicState)
	if t.partitioner != partitioner {
		return t, fmt.Errorf("this client already places the topic's keys with the %v partitioner, and %v would split them: "+
			"declare the topic once", t.partitioner, partitioner)
	}
	return t, nil
}

func (c *Client) partitionerOf(topic string) func(*kgo.Record, int) int {
	stored, _ := c.topics.Load(topic)
	t := stored.(*topicState)
	return func(r *kgo.Record, partitions int) int {
		if int(t.partitionCount.Load()) != partitions {
			t.partitionCount.Store(int32(partitions))
		}
		return t.partitioner.Partition(r.Key, partitions)
	}
}
