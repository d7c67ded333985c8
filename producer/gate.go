package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// When a batch fails, franz-go empties its partition's buffer and tells us a
// moment later. A record handed over in that moment finds an empty buffer, and
// would be written after the gap. This file stops it.
//
// Before franz-go first sends the oldest batch of a partition, it asks the context
// of that batch's first record whether it is done, and fails the whole buffer if
// so. That context is a gate. Everything placed before the oldest batch has left
// the buffer, so the gate can wait the moment it takes to hear of it all, and then
// shut if a failed key still has records under way.
//
// A record can also fail alone, before it is placed in a partition. So a key has
// one unplaced record at most, and the next one waits in Client.admit.
//
// All this needs each key's records counted, but only once one has failed or while
// one is unplaced. Client.countKeys catches up then, so most are never counted.

// keyState exists while franz-go holds counted records of a key.
type keyState struct {
	records  int
	unplaced bool
	brokenIn *partitionState // where one failed; the rest must not be written
}

type partitionState struct {
	placed, answered uint64
	judged           uint64 // how many of those placed noticeSkew has seen
	brokenKeys       int
	cause            error // of the latest failure that a gate did not cause
	shutBy           error // why the latest gate shut, if it did
}

// ahead returns how many unanswered records come before a position, which may have
// wrapped round. It is negative once that record has been answered too.
func (p *partitionState) ahead(position uint32) int32 { return int32(position - uint32(p.answered)) }

// countKeys counts every record that franz-go holds under its key.
func (c *Client) countKeys() {
	for d := range c.pending.uncounted {
		k := d.topic.keys[d.keyHash]
		k.records++
		k.unplaced = k.unplaced || d.partition == nil
		d.topic.keys[d.keyHash], d.counted = k, true
	}
}

// mustWait reports whether the fate of the previous record of d's key could go
// unseen by the gate.
func (c *Client) mustWait(d *Delivery) bool {
	if d.topic.unplaced > 0 {
		c.countKeys()
	}
	k := d.topic.keys[d.keyHash]
	return k.unplaced || k.brokenIn != nil
}

func (t *topicState) place(d *Delivery, partition int) {
	for len(t.partitions) <= partition {
		t.partitions = append(t.partitions, new(partitionState))
	}
	d.partition = t.partitions[partition]
	d.position = uint32(d.partition.placed)
	d.partition.placed++
	if t.unplaced--; d.counted {
		k := t.keys[d.keyHash]
		k.unplaced = false
		t.keys[d.keyHash] = k
	}
}

// answer needs d to be counted if it has failed.
func (t *topicState) answer(d *Delivery, err *Error) {
	p := d.partition
	if p == nil {
		t.unplaced--
	} else {
		p.answered++
	}
	if !d.counted {
		return
	}
	k := t.keys[d.keyHash]
	k.records--
	if p == nil {
		k.unplaced = false
	} else if err != nil {
		if k.brokenIn == nil {
			k.brokenIn = p
			p.brokenKeys++
		}
		if !errors.Is(err.Cause, ErrEarlierFailure) {
			p.cause = err.Cause
		}
	}
	if k.records > 0 {
		t.keys[d.keyHash] = k
		return
	}
	if k.brokenIn != nil {
		k.brokenIn.brokenKeys--
	}
	delete(t.keys, d.keyHash)
}

// hooks keeps franz-go's callbacks out of Client's exported methods.
type hooks struct{ c *Client }

// OnProduceRecordPartitioned runs under the partition's lock, so it sees the
// buffer's true order, and returns before the record can be sent.
func (h hooks) OnProduceRecordPartitioned(r *kgo.Record, _ int32) {
	c, d := h.c, deliveryOf(r)
	c.mu.Lock()
	d.topic.place(d, int(r.Partition))
	d.retries, d.answers = c.retries.Load(), c.answers.Load()
	c.announceChange()
	c.mu.Unlock()
}

// gate is a record's context. It has the caller's values, but not the caller's
// cancellation, which would fail the records of other callers.
type gate Delivery

type deliveryKey struct{}

func deliveryOf(r *kgo.Record) *Delivery {
	return r.Context.Value(deliveryKey{}).(*Delivery) // A user's hook may have wrapped the gate.
}

var closedChannel = func() chan struct{} {
	ch := make(chan struct{})
	close(ch)
	return ch
}()

func (g *gate) Done() <-chan struct{} {
	c := g.topic.client
	c.mu.Lock()
	defer c.mu.Unlock()
	p := g.partition
	if p == nil {
		return nil
	}
	for p.ahead(g.position) > 0 && !g.ended {
		c.awaitChange(nil)
	}
	switch {
	case g.shut:
	case p.ahead(g.position) < 0:
		return nil
	case g.ended:
		p.shutBy = kgo.ErrRecordTimeout
	case p.brokenKeys > 0:
		p.shutBy = earlierFailure("in the same partition", p.cause)
	default:
		p.shutBy = nil
		return nil
	}
	g.shut = true
	return closedChannel
}

func (g *gate) Err() error {
	g.topic.client.mu.Lock()
	defer g.topic.client.mu.Unlock()
	if g.shut {
		return context.Canceled
	}
	return nil
}

// trueCause replaces a cancellation, which comes from a gate or from Close.
func (d *Delivery) trueCause(err error) error {
	switch {
	case !errors.Is(err, context.Canceled):
		return err
	case d.partition != nil && d.partition.shutBy != nil:
		return d.partition.shutBy
	}
	return kgo.ErrClientClosed
}

func (g *gate) Deadline() (time.Time, bool) { return time.Time{}, false }

func (g *gate) Value(key any) any {
	if _, ours := key.(deliveryKey); ours {
		return (*Delivery)(g)
	}
	return g.ctx.Value(key)
}

// earlierFailure quotes the cause without wrapping it: it is another record's, and
// may be another caller's cancellation.
func earlierFailure(where string, cause error) error {
	return fmt.Errorf("%w %s: %s", ErrEarlierFailure, where, cause.Error())
}
