package producer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// recordContext is the context that franz-go sees on a record. It has the caller's
// values, but not the caller's cancellation, which would fail other callers' records.
//
// Before franz-go first sends a partition's oldest batch, it looks at the context of
// the batch's first record, and fails the partition's whole buffer if that is done.
// That is the only way to withdraw a record, so Done decides whether to cancel.
// As [context.Context] requires, it always returns the same channel, and Err follows it.
type recordContext Delivery

func (x *recordContext) Done() <-chan struct{}       { return x.decide(&x.cancelled) }
func (x *recordContext) Err() error                  { return x.errOf(&x.cancelled) }
func (x *recordContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (x *recordContext) Value(key any) any {
	if _, ours := key.(deliveryKey); ours {
		return (*Delivery)(x)
	}
	return context.WithoutCancel(x.ctx).Value(key)
}

// queuedContext is the context of a record that leaves the queue. It has a channel
// of its own, because the context of an earlier attempt may have been cancelled.
type queuedContext struct {
	*recordContext
	cancelled chan struct{}
}

func (x *queuedContext) Done() <-chan struct{} { return x.decide(&x.cancelled) }
func (x *queuedContext) Err() error            { return x.errOf(&x.cancelled) }

// decide returns *cancelled, closed if the record must not be sent. It first waits
// for the answers to the partition's earlier records. That is brief: franz-go asks
// only about the oldest batch, so it is already delivering those answers.
func (x *recordContext) decide(cancelled *chan struct{}) <-chan struct{} {
	d, c := (*Delivery)(x), x.topic.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if *cancelled == nil {
		*cancelled = make(chan struct{})
	}
	for d.state == placed && !d.ended && d.partition().ahead(d.position) > 0 {
		c.awaitChange(nil)
	}
	switch p := d.partition(); {
	case p == nil || isClosed(*cancelled):
	case d.ended:
		p.stoppedBy = kgo.ErrRecordTimeout
		close(*cancelled)
	case p.refusedKeys > 0:
		p.stoppedBy = earlierFailure("in the same partition", p.cause)
		close(*cancelled)
	default:
		p.stoppedBy = nil
	}
	return *cancelled
}

func (x *recordContext) errOf(cancelled *chan struct{}) error {
	x.topic.client.mu.Lock()
	defer x.topic.client.mu.Unlock()
	if isClosed(*cancelled) {
		return context.Canceled
	}
	return nil
}

func isClosed(ch chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

type deliveryKey struct{}

func deliveryOf(r *kgo.Record) *Delivery {
	return r.Context.Value(deliveryKey{}).(*Delivery) // A user's hook may have wrapped the context.
}
