package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/outgoing"
)

// franz-go gives up on two failures that are no fault of the record: its batch was
// over the topic's size limit, or the topic was recreated. Such records go into their
// topic's queue, and so do the topic's new records, which must not overtake them.
//
// The queue is sent in rounds: a round gives each partition at most maxBytes, and
// starts when the previous one has been answered. maxBytes is halved until the broker
// accepts the batches, which needs no permission to read the topic's settings.

// queueFor is how long new records go on being queued after a batch was too large.
const queueFor = 10 * time.Second

var errRecreated = fmt.Errorf("the topic seems to have been deleted and created again while the record was on its way: %w",
	kerr.UnknownTopicID)

// queue is guarded by Client.mu. Its records are those in Client.pending whose state
// is queued, which keeps them in the order of the sends.
type queue struct {
	sending     bool          // sendQueued is running
	inRound     bool          // every record that franz-go holds came from the current round
	interrupted bool          // a record of the current round is back, and must go first
	maxBytes    int           // for each partition in a round
	until       time.Duration // after Client.started; records that begin before then are queued
}

// batchBytes estimates what r adds to a batch.
func batchBytes(r *kgo.Record) int { return outgoing.Size(r) + 16 + 4*len(r.Headers) }

// planResend reports whether d should be queued after franz-go has failed it. If its
// batch was too large, it also makes the following rounds smaller.
func (c *Client) planResend(d *Delivery, err *Error) bool {
	q, p := &d.topic.queue, d.partition()
	switch {
	case d.ended || d.topic.keys[d.keyHash].cause != nil:
		return false
	case errors.Is(err, kerr.UnknownTopicID):
		return true
	case errors.Is(err, ErrEarlierFailure):
		return q.sending
	case !errors.Is(err, ErrTooLarge) || errors.Is(err, ErrUnknown) || p == nil:
		return false
	case !q.inRound:
		q.maxBytes = min(q.maxBytes, c.cfg.MaxBatchBytes/2)
	case p.roundRecords > 1:
		q.maxBytes = min(q.maxBytes, p.roundBytes/2)
	default:
		q.until = 0 // It was alone in its batch, so the record itself is too large.
		return false
	}
	q.until = time.Since(c.started) + queueFor
	return true
}

// enqueue queues a pending record.
func (c *Client) enqueue(d *Delivery) {
	t := d.topic
	k := t.keys[d.keyHash]
	k.queued++
	t.keys[d.keyHash], d.counted, d.state = k, true, queued
	if !t.queue.sending {
		t.queue.sending = true
		c.workers.Go(func() { c.sendQueued(t) })
	}
}

// failQueued ends a queued record. The caller reports it, without Client.mu.
func (c *Client) failQueued(d *Delivery, cause error) {
	outcome := ErrNotWritten
	if d.earlier == maybeWritten {
		outcome = ErrUnknown
	}
	k := d.topic.keys[d.keyHash]
	k.queued--
	d.topic.storeKey(d, k)
	d.topic.failKey(d, cause)
	d.state, d.record.Value, d.record.Headers = released, nil, nil
	c.end(d, d.failure(outcome, cause), d.earlier != neverSent)
	c.announceChange()
	c.space.Release(int64(d.weight))
	c.buffered.Done()
}

// sendQueued sends rounds until t's queue is empty.
func (c *Client) sendQueued(t *topicState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		for t.held > 0 {
			c.awaitChange(nil)
		}
		round := c.nextRound(t)
		if len(round) == 0 {
			t.queue.sending, t.queue.inRound = false, false
			return
		}
		var refusal error
		if c.running.Err() != nil {
			refusal = errClosedFirst
		} else if !t.found.Load() {
			lookup := c.startLookup(t, true)
			c.awaitEither(lookup.done, nil)
			refusal = lookup.err
		}
		c.sendRound(t, round, refusal)
	}
}

// nextRound returns t's oldest queued records, up to the first that would take its
// partition past maxBytes.
func (c *Client) nextRound(t *topicState) (round []*Delivery) {
	t.queue.inRound, t.queue.interrupted = true, false
	for _, p := range t.partitions {
		p.roundRecords, p.roundBytes = 0, 0
	}
	sizes := make([]int, max(t.partitionCount.Load(), 1))
	for d := range c.pending.before(c.pending.added) {
		if d.topic != t || d.state != queued {
			continue
		}
		p, size := t.partitioner.Partition(d.record.Key, len(sizes)), batchBytes(&d.record)
		if sizes[p] > 0 && sizes[p]+size > t.queue.maxBytes {
			break
		}
		sizes[p] += size
		round = append(round, d)
	}
	return round
}

// sendRound hands records to franz-go, or fails them if refusal is set. It releases
// Client.mu for each.
func (c *Client) sendRound(t *topicState, round []*Delivery, refusal error) {
	for _, d := range round {
		for t.keys[d.keyHash].unplaced {
			c.awaitChange(nil)
		}
		switch k := t.keys[d.keyHash]; {
		case t.queue.interrupted:
			return
		case d.state != queued: // Its deadline has passed.
			continue
		case refusal != nil:
			c.failQueued(d, refusal)
		case d.earlier == maybeWritten:
			c.failQueued(d, errRecreated)
		case k.cause != nil:
			c.failQueued(d, earlierFailure("for this key", k.cause))
		default:
			kafka := c.handOver(d)
			c.mu.Unlock()
			d.record.Context = &queuedContext{recordContext: (*recordContext)(d)}
			kafka.Produce(context.Background(), &d.record, c.promise)
			c.mu.Lock()
			continue
		}
		c.mu.Unlock()
		c.report(d)
		c.mu.Lock()
	}
}
