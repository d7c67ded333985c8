package producer

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/telemetry"
	"github.com/keyweir/keyweir/keying"
)

// recheckAfter is how long asynchronous sends share a failed check, so that a
// loop of them does not wait seconds for each record.
const recheckAfter = time.Second

// topicState is what the senders of one topic share.
type topicState struct {
	client      *Client
	name        string
	partitioner keying.Partitioner
	// seed hashes keys to 64 bits. Two keys that collide share their failures,
	// which can refuse a send needlessly but cannot hide a gap.
	seed  maphash.Seed
	found atomic.Bool // a check has succeeded
	id    atomic.Pointer[[16]byte]
	width atomic.Int32 // its partition count
	send  telemetry.Operation
	skew  telemetry.Sustained // belongs to the watchdog

	// Guarded by Client.mu.
	check      *topicCheck
	keys       map[uint64]keyState
	unplaced   int // records that franz-go has yet to put in a partition
	partitions []*partitionState
}

type topicCheck struct {
	done  chan struct{}
	ended time.Time // guarded by Client.mu, like err
	err   error
}

func (c *Client) newTopicState(name string, partitioner keying.Partitioner) *topicState {
	return &topicState{client: c, name: name, partitioner: partitioner, seed: maphash.MakeSeed(), send: telemetry.Send(name), keys: map[uint64]keyState{}}
}

// register returns the shared state of a topic.
func (c *Client) register(name string, partitioner keying.Partitioner) (*topicState, error) {
	stored, ok := c.topics.Load(name)
	if !ok {
		stored, _ = c.topics.LoadOrStore(name, c.newTopicState(name, partitioner))
	}
	t := stored.(*topicState)
	if t.partitioner != partitioner {
		return t, fmt.Errorf("this client already places the topic's keys with the %v partitioner, and %v would split them: declare the topic once",
			t.partitioner, partitioner)
	}
	return t, nil
}

func (c *Client) partitionerOf(topic string) func(*kgo.Record, int) int {
	stored, _ := c.topics.Load(topic)
	t := stored.(*topicState)
	return func(r *kgo.Record, partitions int) int {
		if int(t.width.Load()) != partitions {
			t.width.Store(int32(partitions))
		}
		return t.partitioner.Partition(r.Key, partitions)
	}
}

// findTopic waits until the brokers have confirmed d's topic. Callers share one
// check, which runs apart from them so that none can cancel it for the others.
func (c *Client) findTopic(ctx context.Context, d *Delivery) error {
	t := d.topic
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return ErrClosed
	}
	check := t.check
	if check == nil || check.err != nil && (!d.async || time.Since(check.ended) > recheckAfter) {
		check = &topicCheck{done: make(chan struct{})}
		t.check = check
		c.workers.Go(func() {
			found, err := client.Check(c.closing, c.kafka, t.name)
			if id := found[t.name].ID; err == nil {
				// franz-go would go on sending to a recreated topic's old ID. Purging
				// any other topic would restart its sequence numbers, and lose records.
				if before := t.id.Swap(&id); before != nil && *before != id {
					c.kafka.PurgeTopicsFromProducing(t.name)
				}
			}
			if err != nil && c.closing.Err() != nil {
				err = ErrClosed
			}
			c.mu.Lock()
			check.err, check.ended = err, time.Now()
			t.found.Store(err == nil)
			c.mu.Unlock()
			close(check.done)
		})
	}
	c.mu.Unlock()

	select {
	case <-check.done:
		return check.err
	case <-ctx.Done():
		return c.whyEnded(d, "looking up the topic: check that it exists, and Cluster.Brokers")
	}
}
