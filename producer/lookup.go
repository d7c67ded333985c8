package producer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/keyweir/keyweir/internal/client"
)

// recheckAfter is how long asynchronous sends share a failed lookup, so that a
// loop of them does not wait seconds for each record.
const recheckAfter = time.Second

// lookup asks the brokers whether a topic exists. Callers share one, which has its
// own goroutine so that none of them can cancel it for the others.
type lookup struct {
	done  chan struct{}
	ended time.Time // guarded by Client.mu, like err
	err   error
}

// findTopic waits until the brokers have confirmed d's topic.
func (c *Client) findTopic(ctx context.Context, d *Delivery) error {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return ErrClosed
	}
	lookup := c.startLookup(d.topic, d.async)
	c.mu.Unlock()
	select {
	case <-lookup.done:
		return lookup.err
	case <-ctx.Done():
		return c.waitError(d, "looking up the topic: check that it exists, and Cluster.Brokers")
	}
}

// lookUpAgain makes the topic's next send start a lookup. It needs Client.mu.
func (t *topicState) lookUpAgain() {
	if t.found.Swap(false) {
		t.lookup = nil
	}
}

// startLookup returns t's current lookup, or starts one. It needs Client.mu.
func (c *Client) startLookup(t *topicState, shareFailure bool) *lookup {
	if l := t.lookup; l != nil && (l.err == nil || shareFailure && time.Since(l.ended) <= recheckAfter) {
		return l
	}
	l, kafka := &lookup{done: make(chan struct{})}, c.kafka
	t.lookup = l
	kafka.users++
	c.workers.Go(func() {
		err := c.lookUp(t, kafka.Client)
		if err != nil && c.running.Err() != nil {
			err = ErrClosed
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		kafka.users--
		l.err, l.ended = err, time.Now()
		t.found.Store(err == nil)
		close(l.done)
	})
	return l
}

func (c *Client) lookUp(t *topicState, kafka *kgo.Client) error {
	found, err := client.Check(c.running, kafka, t.name)
	if err != nil {
		return err
	}
	id, unknown := found[t.name].ID, [16]byte{}
	recreated := id != t.id && id != unknown && t.id != unknown
	t.id = id
	if recreated && sendsByTopicID(c.running, kafka) {
		c.markNotWritten(t)
	}
	return c.replaceIfBroken()
}

// markNotWritten notes that records sent to t's old ID cannot be in the recreated topic.
func (c *Client) markNotWritten(t *topicState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for t.held > 0 {
		c.awaitChange(nil)
	}
	for d := range c.pending.before(c.pending.added) {
		if d.topic == t && d.earlier == maybeWritten {
			d.earlier = sentNotWritten
		}
	}
}

// sendsByTopicID reports whether produce requests give a topic's ID, as they do from
// version 13. Older ones give its name, and so can reach a recreated topic.
func sendsByTopicID(ctx context.Context, kafka *kgo.Client) bool {
	version := int16(13)
	if limits, _ := kafka.OptValue(kgo.MaxVersions).(*kversion.Versions); limits != nil {
		version, _ = limits.LookupMaxKeyVersion(kmsg.Produce.Int16())
	}
	brokers, err := kadm.NewClient(kafka).ApiVersions(ctx)
	for _, broker := range brokers {
		if broker.Err != nil {
			return false
		}
		newest, _ := broker.KeyMaxVersion(kmsg.Produce.Int16())
		version = min(version, newest)
	}
	return err == nil && version >= 13
}
