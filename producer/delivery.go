package producer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Delivery is a record on its way, as returned by [Sender.SendAsync]. It is safe
// for concurrent use.
type Delivery struct {
	// Most of a send's time goes on cache misses, so this is kept to 256 bytes.

	// Set before the record is buffered.
	record  kgo.Record
	topic   *topicState
	ctx     context.Context // the caller's, with the record's span if it is traced
	began   time.Duration   // after Client.born
	keyHash uint64
	weight  int32 // its share of Client.space
	async   bool
	traced  bool

	// The caller's view, guarded by Client.mu. A deadline can settle it before
	// franz-go has answered.
	ended  bool
	told   bool // the caller has the outcome, or has stopped waiting for it
	failed *failed
	done   chan struct{} // made by the first waiter
	page   *page         // in Client.pending, with slot

	// franz-go's view, guarded by Client.mu.
	partition *partitionState // nil until placed
	position  uint32          // how many records were placed there before it
	retries   uint32          // Client.retries when it was placed
	answers   uint32          // Client.answers when it was placed
	slot      uint8
	counted   bool // in its topic's keys
	shut      bool // its gate has reported itself done
}

// failed is what only a failed delivery needs.
type failed struct {
	err        *Error
	flushes    uint64 // untold.flushes when it failed
	overflowed bool   // it counts in untold.overflow
}

// err returns d's failure, if it has ended in one.
func (d *Delivery) err() *Error {
	if d.failed == nil {
		return nil
	}
	return d.failed.err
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
	c := d.topic.client
	c.mu.Lock()
	d.await(ctx)
	ended, err := d.ended, d.err()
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
	d.topic.client.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
	d.topic.client.mu.Lock()
}

func (d *Delivery) failure(outcome, cause error) *Error {
	return &Error{Topic: d.topic.name, Key: d.record.Key, Outcome: outcome, Cause: cause}
}
