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

// keyState exists while franz-go holds records of a key.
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

// admit counts a new record of a key, or reports that it has to wait.
func (t *topicState) admit(keyHash uint64) bool {
	k := t.keys[keyHash]
	if k.unplaced || k.brokenIn != nil {
		return false
	}
	t.keys[keyHash] = keyState{records: k.records + 1, unplaced: true}
	return true
}

func (t *topicState) place(d *Delivery, partition int) {
	for len(t.partitions) <= partition {
		t.partitions = append(t.partitions, new(partitionState))
	}
	d.partition = t.partitions[partition]
	d.position = d.partition.placed
	d.partition.placed++
	k := t.keys[d.keyHash]
	k.unplaced = false
	t.keys[d.keyHash] = k
}

func (t *topicState) answer(d *Delivery, err *Error) {
	k := t.keys[d.keyHash]
	k.records--
	if p := d.partition; p == nil {
		k.unplaced = false
	} else {
		p.answered++
		if err != nil && k.brokenIn == nil {
			k.brokenIn = p
			p.brokenKeys++
		}
		if err != nil && !errors.Is(err.Cause, ErrEarlierFailure) {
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
	c := g.client
	c.mu.Lock()
	defer c.mu.Unlock()
	p := g.partition
	if p == nil {
		return nil
	}
	for p.answered < g.position && !g.ended {
		c.awaitChange(nil)
	}
	switch {
	case g.shut:
	case p.answered > g.position:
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
	g.client.mu.Lock()
	defer g.client.mu.Unlock()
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
