package producer

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// When a batch fails, franz-go empties its partition's buffer and tells us a moment
// later. A record of the same key that is handed over in that moment would be written
// after the gap. So we count each key's records, and recordContext stops a partition
// in which a key has both a failed record and records still under way.
//
// A record can also fail before it is placed in a partition, where no count would
// stop the next. So a key has at most one unplaced record, and the next one waits.
//
// Counting costs a map write, so it is put off until a record fails, is queued or is
// unplaced when the next one comes. Client.mu guards everything in this file.

// keyState exists while a key has counted records.
type keyState struct {
	held, queued int             // records in franz-go, and in the topic's queue
	unplaced     bool            // one of those held is not in a partition yet
	refusedIn    *partitionState // where franz-go failed one; the others held must not be written
	cause        error           // why one failed for good; none of the others may be sent again
}

type partitionState struct {
	placed, answered uint64
	skewChecked      uint64 // placed, as of the last time that noticeSkew judged the load
	refusedKeys      int    // keys whose refusedIn is this partition
	cause            error  // of the latest failure that recordContext did not cause
	stoppedBy        error  // why recordContext stopped the latest batch, if it did
	roundRecords     int    // placed in the queue's current round
	roundBytes       int
}

// ahead returns how many unanswered records come before a position, which may have
// wrapped round. It is negative once that record has been answered too.
func (p *partitionState) ahead(position uint32) int32 { return int32(position - uint32(p.answered)) }

// countKeys counts the pending records that have not been counted yet.
func (c *Client) countKeys() {
	for d := range c.pending.uncounted {
		if !d.counted {
			k := d.topic.keys[d.keyHash]
			k.held++
			k.unplaced = k.unplaced || d.state == handedOver
			d.topic.keys[d.keyHash], d.counted = k, true
		}
	}
}

// mustWait reports whether an earlier record of d's key is unplaced, or has failed
// while others of that key are still under way.
func (c *Client) mustWait(d *Delivery) bool {
	if d.topic.unplaced > 0 {
		c.countKeys()
	}
	k := d.topic.keys[d.keyHash]
	return k.unplaced || k.refusedIn != nil || k.cause != nil
}

// handOver notes that d is about to go to franz-go, and returns the client that must take it.
func (c *Client) handOver(d *Delivery) *connection {
	t := d.topic
	if t.held == 0 {
		t.kafka = c.kafka // Two clients would not keep one topic's records in order.
	}
	t.kafka.users++
	t.held++
	t.unplaced++
	if d.state == queued {
		k := t.keys[d.keyHash]
		k.queued, k.held, k.unplaced = k.queued-1, k.held+1, true
		t.keys[d.keyHash] = k
	}
	d.state = handedOver
	return t.kafka
}

// OnProduceRecordPartitioned runs under the partition's lock, so it sees the
// buffer's true order, and returns before the record can be sent.
func (h hooks) OnProduceRecordPartitioned(r *kgo.Record, _ int32) {
	c, d := h.c, deliveryOf(r)
	t := d.topic
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(t.partitions) <= int(r.Partition) {
		t.partitions = append(t.partitions, new(partitionState))
	}
	p := t.partitions[r.Partition]
	d.state, d.position, d.requests = placed, uint32(p.placed), c.requests.counts()
	p.placed++
	t.unplaced--
	if d.counted {
		k := t.keys[d.keyHash]
		k.unplaced = false
		t.keys[d.keyHash] = k
	}
	if t.queue.inRound {
		p.roundRecords++
		p.roundBytes += batchBytes(r)
	}
	c.announceChange()
}

// takeBack notes franz-go's answer for d, which must be counted if cause is not nil.
func (t *topicState) takeBack(d *Delivery, cause error) {
	p := d.partition()
	d.state = released
	t.kafka.users--
	t.held--
	if p == nil {
		t.unplaced--
	} else {
		p.answered++
	}
	if !d.counted {
		return
	}
	k := t.keys[d.keyHash]
	k.held--
	if p == nil {
		k.unplaced = false
	} else if cause != nil {
		if k.refusedIn == nil {
			k.refusedIn = p
			p.refusedKeys++
		}
		if !errors.Is(cause, ErrEarlierFailure) {
			p.cause = cause
		}
	}
	if k.held == 0 && k.refusedIn != nil {
		k.refusedIn.refusedKeys--
		k.refusedIn = nil
	}
	t.storeKey(d, k)
}

// failKey keeps the remaining records of d's key from being sent again, now that d never will be.
func (t *topicState) failKey(d *Delivery, cause error) {
	if k := t.keys[d.keyHash]; k.cause == nil {
		k.cause = cause
		t.storeKey(d, k)
	}
}

func (t *topicState) storeKey(d *Delivery, k keyState) {
	if k.held+k.queued == 0 {
		delete(t.keys, d.keyHash)
	} else {
		t.keys[d.keyHash] = k
	}
}

// earlierFailure quotes the cause without wrapping it: it is another record's, and
// may be another caller's cancellation.
func earlierFailure(where string, cause error) error {
	return fmt.Errorf("%w %s: %s", ErrEarlierFailure, where, cause.Error())
}
