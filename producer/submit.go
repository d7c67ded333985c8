package producer

import (
	"context"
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
	d := &Delivery{topic: topic, ctx: ctx, began: now.Sub(c.started)}
	d.record.Timestamp = now
	for _, opt := range opts {
		if opt.isHeader {
			outgoing.AddHeader(&d.record, opt.header)
		} else if !opt.timestamp.IsZero() {
			d.record.Timestamp = opt.timestamp
		}
	}
	outgoing.AddCommonHeaders(ctx, &d.record, c.cfg.Cluster.SendHeaders)
	c.trace(d)
	return d
}

// submit buffers d, or fails it if refusal is set or it cannot be buffered. Every
// failure goes to d. If d gave up waiting for the topic or for buffer space, submit
// also returns why, so that SendMany need not make its other records wait as long.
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
			return nil
		}
		c.space.Release(int64(d.weight))
	}
	d.record.Value, d.record.Headers = nil, nil
	callBack := d.async && c.cfg.OnFailure != nil
	c.mu.Lock()
	c.end(d, d.failure(ErrNotWritten, refusal), false)
	d.state = released
	if callBack {
		c.unreported.unblock(d) // The callback runs before this send returns, so before the key's next one starts.
	}
	c.mu.Unlock()
	c.report(d)
	if callBack {
		c.cfg.OnFailure(d.failed.err)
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
	ctx, cancel := c.waitContext(d)
	defer cancel()
	if !found {
		if err := c.findTopic(ctx, d); err != nil {
			return err
		}
	}
	if c.space.Acquire(ctx, int64(d.weight)) != nil {
		return c.waitError(d, "waiting for buffer space: check the brokers, or raise Config.MaxBufferedBytes")
	}
	return nil
}

// admit makes d pending and hands it to franz-go or to its topic's queue, unless a
// failure blocks its key.
func (c *Client) admit(d *Delivery) error {
	c.mu.Lock()
	refusal := c.refusal(d)
	if refusal == nil && c.mustWait(d) {
		refusal = c.awaitKey(d)
	}
	if refusal != nil {
		c.mu.Unlock()
		return refusal
	}
	c.pending.add(d)
	c.buffered.Add(1)
	if q := &d.topic.queue; q.sending || d.began < q.until {
		c.enqueue(d)
		c.mu.Unlock()
		return nil
	}
	kafka := c.handOver(d)
	c.mu.Unlock()
	d.record.Context = (*recordContext)(d)
	kafka.Produce(context.Background(), &d.record, c.promise)
	return nil
}

func (c *Client) refusal(d *Delivery) error {
	if c.closed {
		return ErrClosed
	}
	return c.unreported.refusal(d)
}

// awaitKey releases mu until d no longer has to wait for its key's earlier records, or is refused.
func (c *Client) awaitKey(d *Delivery) error {
	ctx, cancel := c.waitContext(d)
	defer cancel()
	for ctx.Err() == nil {
		c.awaitChange(ctx.Done())
		if refusal := c.refusal(d); refusal != nil || !c.mustWait(d) {
			return refusal
		}
	}
	return c.waitError(d, "waiting for the key's previous record: check the brokers")
}

// waitContext returns a context that ends with the caller's, at d's deadline, or on Close.
func (c *Client) waitContext(d *Delivery) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithDeadline(d.ctx, c.started.Add(d.began).Add(c.cfg.DeliveryTimeout))
	stop := context.AfterFunc(c.accepting, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// waitError says why a waitContext ended.
func (c *Client) waitError(d *Delivery, doing string) error {
	switch {
	case d.ctx.Err() != nil:
		return fmt.Errorf("%w while %s", contextError(d.ctx), doing)
	case c.accepting.Err() != nil:
		return ErrClosed
	}
	return fmt.Errorf("%w while %s", ErrTimeout, doing)
}
