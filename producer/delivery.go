package producer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Delivery is a record on its way, as returned by [Sender.SendAsync]. It is safe
// for concurrent use.
type Delivery struct {
	// Most of a send's time goes on cache misses, so the fields are ordered to fit in 256 bytes.

	// Set before the record is buffered.
	record  kgo.Record
	topic   *topicState
	ctx     context.Context // the caller's, with the record's span if it is traced
	began   time.Duration   // after Client.started
	keyHash uint64
	weight  int32 // its share of Client.space
	async   bool
	traced  bool

	// The outcome, guarded by Client.mu. The deadline can end a send while franz-go
	// still holds the record, so this is separate from state.
	ended    bool
	reported bool // the caller has the outcome, or has stopped waiting for it
	failed   *failed
	done     chan struct{} // made by the first waiter, and closed when it ends
	page     *page         // in Client.pending, with slot

	// Where the record is, guarded by Client.mu.
	cancelled chan struct{} // of its recordContext
	position  uint32        // how many records were placed in its partition before it
	requests  requestCounts // as of when it was placed
	slot      uint8
	state     state
	earlier   attempts
	counted   bool // in its topic's keys
}

// state is where a record is.
type state uint8

const (
	preparing  state = iota // Being encoded, or waiting to be buffered. Next: handedOver, queued or released.
	queued                  // In its topic's queue. Next: handedOver or released.
	handedOver              // In franz-go, which has yet to choose a partition. Next: placed, queued or released.
	placed                  // In a partition's batch, sent or not. Next: released or queued.
	released                // Out of the buffer for good.
)

// attempts is what came of the times that franz-go held a record before it was queued.
type attempts uint8

const (
	neverSent attempts = iota
	sentNotWritten
	maybeWritten
)

// failed is what only a failed delivery needs.
type failed struct {
	err       *Error
	sent      bool   // it may have reached a broker
	warn      bool   // it is the first asynchronous failure since the last Flush
	flushes   uint64 // unreportedFailures.flushes when it failed
	blocksKey bool
	blocksAll bool // its topic had no room for another blocked key
}

// partition returns nil unless d is placed.
func (d *Delivery) partition() *partitionState {
	if d.state != placed {
		return nil
	}
	return d.topic.partitions[d.record.Partition]
}

// Wait returns nil once the brokers have confirmed the record, or an [*Error] once
// it has failed. That failure then no longer blocks its key, and Flush leaves it out.
//
// If ctx ends first, the outcome is [ErrUnknown], the record stays on its way, and
// Wait can be called again.
func (d *Delivery) Wait(ctx context.Context) error { return d.outcome(ctx, false) }

// Position is Wait that also returns where the record was written.
func (d *Delivery) Position(ctx context.Context) (partition int32, offset int64, err error) {
	if err := d.Wait(ctx); err != nil {
		return 0, 0, err
	}
	return d.record.Partition, d.record.Offset, nil
}

// waitOnce is Wait for a caller who will not ask again.
func (d *Delivery) waitOnce(ctx context.Context) error { return d.outcome(ctx, true) }

func (d *Delivery) outcome(ctx context.Context, last bool) error {
	c := d.topic.client
	c.mu.Lock()
	d.await(ctx)
	if !d.ended {
		c.awaitConfirmations()
	}
	ended, failed := d.ended, d.failed
	if failed != nil && !d.reported {
		c.unreported.remove(d)
	}
	d.reported = d.reported || ended || last
	c.mu.Unlock()

	switch {
	case !ended:
		return d.failure(ErrUnknown, contextError(ctx))
	case failed != nil:
		return failed.err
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
	d.topic.client.awaitEither(d.done, ctx.Done())
}

func (d *Delivery) failure(outcome, cause error) *Error {
	return &Error{Topic: d.topic.name, Key: d.record.Key, Outcome: outcome, Cause: cause}
}
