package producer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/trace"
)

// Delivery is a record on its way, as returned by [Sender.SendAsync]. It is safe
// for concurrent use.
type Delivery struct {
	// Set before the record is buffered.
	record   kgo.Record
	client   *Client
	topic    *topicState
	ctx      context.Context // the caller's
	span     trace.Span      // nil if tracing is off
	deadline time.Time
	keyHash  uint64
	weight   int64 // its share of Client.space
	async    bool

	// The caller's view, guarded by Client.mu. A deadline can settle it before
	// franz-go has answered.
	ended      bool
	told       bool // the caller has the outcome, or has stopped waiting for it
	overflowed bool // its failure counts in untold.overflow
	err        *Error
	done       chan struct{} // made by the first waiter
	flushes    uint64        // untold.flushes when it failed
	serial     uint64
	prev, next *Delivery

	// franz-go's view, guarded by Client.mu.
	partition *partitionState // nil until placed
	position  uint64          // how many records were placed there before it
	retries   uint64          // Client.retries when it was placed
	answers   uint64          // Client.answers when it was placed
	shut      bool            // its gate has reported itself done
}

// Wait returns nil once the brokers have confirmed the record, or an [*Error] once
// it has failed. That failure then no longer blocks its key, and Flush leaves it out.
//
// If ctx ends first, the outcome is [ErrUnknown], the record stays on its way, and
// Wait can be called again.
func (d *Delivery) Wait(ctx context.Context) error { return d.outcome(ctx, false) }

// conclude is Wait for a caller who will not ask again.
func (d *Delivery) conclude(ctx context.Context) error { return d.outcome(ctx, true) }

func (d *Delivery) outcome(ctx context.Context, last bool) error {
	c := d.client
	c.mu.Lock()
	d.await(ctx)
	ended, err := d.ended, d.err
	if err != nil && !d.told {
		c.untold.remove(d)
	}
	d.told = d.told || ended || last
	c.mu.Unlock()

	switch {
	case !ended:
		return d.failure(ErrUnknown, contextError(ctx))
	case err != nil:
		return err
	}
	return nil
}

// await releases Client.mu until d or ctx has ended.
func (d *Delivery) await(ctx context.Context) {
	if d.ended {
		return
	}
	if d.done == nil {
		d.done = make(chan struct{})
	}
	done := d.done
	d.client.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
	d.client.mu.Lock()
}

func (d *Delivery) failure(outcome, cause error) *Error {
	return &Error{Topic: d.topic.name, Key: d.record.Key, Outcome: outcome, Cause: cause}
}

// pendingList holds the buffered deliveries that have not ended, oldest first.
type pendingList struct {
	first, last *Delivery
	added       uint64
}

func (l *pendingList) add(d *Delivery) {
	l.added++
	d.serial, d.prev = l.added, l.last
	if l.last == nil {
		l.first = d
	} else {
		l.last.next = d
	}
	l.last = d
}

func (l *pendingList) remove(d *Delivery) {
	if d.serial == 0 {
		return
	}
	if d.prev == nil {
		l.first = d.next
	} else {
		d.prev.next = d.next
	}
	if d.next == nil {
		l.last = d.prev
	} else {
		d.next.prev = d.prev
	}
	d.prev, d.next = nil, nil
}
