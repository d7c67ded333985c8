package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// Waiting is a record that has failed or was deferred, and holds up its key.
type Waiting struct {
	Topic     string
	Partition int32
	Offset    int64
	// Key is the record's, undecoded. To save memory, it can be nil when more than
	// 2,000 keys wait in the topic.
	Key []byte
	// Attempt is how many of its calls have failed.
	Attempt int
	// Err is its last error, or that of another record with the same text. It is nil
	// for a deferred record.
	Err error
	// Since is when it began to wait.
	Since time.Time
	// Next is the earliest time of its next try, or zero if it has failed for good.
	Next time.Time
}

// WaitingCause is an error for which keys wait.
type WaitingCause struct {
	Topic string
	Err   error // nil for deferred records
	Keys  int
}

// ErrNotWaiting matches the error of [Consumer.GiveUp] and [Consumer.RetryNow] for a
// record that is not waiting on this member.
var ErrNotWaiting = errors.New("no such record is waiting on this member")

var errNotKept = errors.New("the error was not kept, because the topic has 2,000 different ones")

func waitError(err error) error {
	if engine.IsDeferral(err) {
		return nil
	}
	return cmp.Or(engine.Plain(err), errNotKept)
}

// Waiting returns up to n of the records that hold up their keys on this member,
// those that have waited longest first. It looks at every waiting key once.
func (c *Consumer) Waiting(n int) []Waiting {
	var list []Waiting
	for _, w := range c.engine.Waiters(n) {
		list = append(list, Waiting{
			Topic: w.Topic, Partition: w.Index, Offset: w.Offset, Key: w.Key,
			Attempt: int(w.Tries.Failed), Err: waitError(w.Err), Since: w.Since, Next: w.Next,
		})
	}
	return list
}

// WaitingCauses counts the waiting keys by the text of their error, the most first.
func (c *Consumer) WaitingCauses() []WaitingCause {
	var causes []WaitingCause
	for _, rt := range c.engine.Routes() {
		for _, cause := range rt.Causes() {
			causes = append(causes, WaitingCause{rt.Topic(), waitError(cause.Err), cause.Keys})
		}
	}
	slices.SortStableFunc(causes, func(a, b WaitingCause) int { return cmp.Compare(b.Keys, a.Keys) })
	return causes
}

// GiveUp sends a waiting record to its handler's [DeadLetter] setting or, with none,
// marks it done and logs that. Its key then moves on. If a call for it is running,
// that ends first, and may succeed.
//
// GiveUp returns once the record is done. If ctx ends first, the record is still given up.
func (c *Consumer) GiveUp(ctx context.Context, topic string, partition int32, offset int64) error {
	var state func() (done, gone bool)
	if rt, p := c.partition(topic, partition); p != nil {
		state = p.GiveUp(offset, rt.GivenUp)
	}
	if state == nil {
		return notWaiting(topic, partition, offset)
	}
	for wait := 100 * time.Microsecond; ; wait = min(2*wait, 50*time.Millisecond) {
		switch done, gone := state(); {
		case done:
			return nil
		case gone:
			return fmt.Errorf("consumer: %s/%d moved to another member before offset %d was given up", topic, partition, offset)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return fmt.Errorf("consumer: %s/%d offset %d is given up, but not yet done: %w", topic, partition, offset, context.Cause(ctx))
		}
	}
}

// RetryNow ends the wait of the given records. With no arguments it ends that of every
// record that has failed, even permanently. It also ends an outage, so call it when a
// dependency is back.
func (c *Consumer) RetryNow(records ...Waiting) error {
	if len(records) == 0 {
		c.engine.RetryAll()
	}
	var missing []error
	for _, w := range records {
		if _, p := c.partition(w.Topic, w.Partition); p == nil || !p.RetryNow(w.Offset) {
			missing = append(missing, notWaiting(w.Topic, w.Partition, w.Offset))
		}
	}
	return errors.Join(missing...)
}

func notWaiting(topic string, partition int32, offset int64) error {
	return fmt.Errorf("consumer: topic %q partition %d offset %d: %w", topic, partition, offset, ErrNotWaiting)
}

func (c *Consumer) partition(topic string, index int32) (*engine.Route, *sched.Partition) {
	rt := c.engine.RouteOf(topic)
	if rt == nil {
		return nil, nil
	}
	return rt, rt.Status().Partitions[sched.Name{Topic: topic, Index: index}]
}
