package producer

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"time"

	"github.com/keyweir/keyweir/internal/outgoing"
)

// What a record and a header cost in memory, here and in franz-go, beyond their bytes.
const (
	recordOverhead = 512
	headerOverhead = 48
)

// begin is where every record starts. [Client.end] is where it finishes.
func (c *Client) begin(ctx context.Context, topic *topicState, opts []Option) *Delivery {
	now := time.Now()
	d := &Delivery{topic: topic, ctx: ctx, began: now.Sub(c.born)}
	d.record.Timestamp = now
	for _, opt := range opts {
		if opt.isHeader {
			outgoing.AddHeader(&d.record, opt.header)
		} else if !opt.timestamp.IsZero() {
			d.record.Timestamp = opt.timestamp
		}
	}
	c.trace(d)
	return d
}

// submit hands d to franz-go, or fails it if refusal is set or it cannot be
// buffered. Failures go to d. It also returns one that would stall the next record.
func (c *Client) submit(d *Delivery, refusal error) (stalled error) {
	d.keyHash = maphash.Bytes(d.topic.seed, d.record.Key)
	if refusal == nil {
		refusal = c.weigh(d)
	}
	if refusal == nil {
		stalled = c.reserve(d)
		refusal = stalled
	}
	if refusal == nil {
		if refusal = c.admit(d); refusal == nil {
			d.record.Context = (*gate)(d)
			c.kafka.Produce(context.Background(), &d.record, c.promise)
			return nil
		}
		c.space.Release(int64(d.weight))
	}
	d.record.Value, d.record.Headers = nil, nil
	err := d.failure(ErrNotWritten, refusal)
	c.mu.Lock()
	first := c.end(d, err)
	c.mu.Unlock()
	c.report(d, err)
	if first {
		c.warn(err)
	}
	return stalled
}

// weigh sets d's weight, and refuses a record that Kafka would.
func (c *Client) weigh(d *Delivery) error {
	r := &d.record
	if err := outgoing.Check(r, c.cfg.MaxBatchBytes, "Config.MaxBatchBytes"); err != nil {
		return err
	}
	d.weight = int32(min(outgoing.Size(r)+recordOverhead+len(r.Headers)*headerOverhead, c.cfg.MaxBufferedBytes, math.MaxInt32))
	return nil
}

// reserve waits until the topic is known and the buffer has room for d.
func (c *Client) reserve(d *Delivery) error {
	if d.ctx.Err() != nil {
		return contextError(d.ctx)
	}
	found := d.topic.found.Load()
	if found && c.space.TryAcquire(int64(d.weight)) {
		return nil
	}
	ctx, cancel := c.patience(d)
	defer cancel()
	if !found {
		if err := c.findTopic(ctx, d); err != nil {
			return err
		}
	}
	if c.space.Acquire(ctx, int64(d.weight)) != nil {
		return c.whyEnded(d, "waiting for buffer space: check the brokers, or raise Config.MaxBufferedBytes")
	}
	return nil
}

// admit makes d pending, unless a failure blocks its key. It first waits for the
// key's previous record, if it must.
func (c *Client) admit(d *Delivery) error {
	var ctx context.Context
	c.mu.Lock()
	for {
		refusal := c.untold.refusal(d)
		if c.closed {
			refusal = ErrClosed
		}
		if refusal != nil {
			c.mu.Unlock()
			return refusal
		}
		if !c.mustWait(d) {
			d.topic.unplaced++
			c.pending.add(d)
			c.buffered.Add(1)
			c.mu.Unlock()
			return nil
		}
		if ctx != nil {
			c.awaitChange(ctx.Done())
		}
		c.mu.Unlock()
		if ctx == nil {
			var cancel context.CancelFunc
			ctx, cancel = c.patience(d)
			defer cancel() // This branch runs once.
		}
		if ctx.Err() != nil {
			return c.whyEnded(d, "waiting for the key's previous record: check the brokers")
		}
		c.mu.Lock()
	}
}

// patience returns a context that ends with the caller's, at d's deadline, or on Close.
func (c *Client) patience(d *Delivery) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithDeadline(d.ctx, c.born.Add(d.began).Add(c.cfg.DeliveryTimeout))
	stop := context.AfterFunc(c.closing, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// whyEnded says which of those three ended a wait.
func (c *Client) whyEnded(d *Delivery, doing string) error {
	switch {
	case d.ctx.Err() != nil:
		return fmt.Errorf("%w while %s", contextError(d.ctx), doing)
	case c.closing.Err() != nil:
		return ErrClosed
	}
	return fmt.Errorf("%w while %s", ErrTimeout, doing)
}

// warn logs a failure that nobody may be waiting for.
func (c *Client) warn(e *Error) {
	cause := e.Cause
	if errors.Is(cause, outgoing.ErrEncode) {
		cause = outgoing.ErrEncode // A codec's error can quote the value.
	}
	c.log.Warn("producer: an asynchronous send failed, and its key is blocked until Flush or Delivery.Wait returns the failure",
		"topic", e.Topic, "outcome", e.Outcome, "cause", cause)
}
