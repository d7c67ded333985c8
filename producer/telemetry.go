package producer

import (
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir/internal/telemetry"
	"github.com/keyweir/keyweir/keying"
)

// trace starts d's span, and puts its context in the record's headers.
func (c *Client) trace(d *Delivery) {
	if send := &d.topic.send; c.tracer.Enabled() {
		d.ctx, _ = c.tracer.Start(d.ctx, send.Name, send.Start...)
		d.traced = true
	}
	d.record.Headers = c.tracer.Inject(d.ctx, d.record.Headers)
}

// report logs, counts and traces the outcome of a record that has ended. It runs without Client.mu.
func (c *Client) report(d *Delivery) {
	f, failure := d.failed, ""
	if f != nil {
		failure = "not_written"
		if errors.Is(f.err.Outcome, ErrUnknown) {
			failure = "unknown"
		}
		if f.warn && c.cfg.OnFailure == nil {
			c.log.Warn("producer: an asynchronous send failed, and its key is blocked until Flush or Delivery.Wait returns the failure",
				"topic", f.err.Topic, "outcome", f.err.Outcome, "cause", quotable(f.err.Cause))
		}
	}
	if began := c.started.Add(d.began); f == nil || f.sent {
		c.sends.Record(d.ctx, &d.topic.send, failure, began)
	} else {
		c.sends.RecordUnsent(d.ctx, &d.topic.send, failure, began)
	}
	if !d.traced {
		return
	}
	span := trace.SpanFromContext(d.ctx)
	switch {
	case !span.IsRecording():
	case f != nil:
		telemetry.Fail(span, failure, f.err.Outcome.Error()) // the cause may quote the value
	default:
		span.SetAttributes(telemetry.Place(d.record.Partition, d.record.Offset)...)
	}
	span.End()
}

// A topic's load is skewed from this ratio, judged over enough records for each
// partition that chance alone does not reach it.
const skewedRatio, recordsForSkew = 3, 200

// noticeSkew warns once for each topic whose records keep going to one partition.
func (c *Client) noticeSkew(now time.Time) {
	c.topics.Range(func(_, stored any) bool {
		t := stored.(*topicState)
		if loads := c.takeLoads(t); loads != nil {
			if skew := keying.Skew(loads); t.skew.Observe(now, skew >= skewedRatio) {
				c.log.Warn("producer: one partition has had far more of the topic's records than the others for a minute: "+telemetry.SkewRemedy,
					"topic", t.name, "partition", slices.Index(loads, slices.Max(loads)), "skew", skew)
			}
		}
		return true
	})
}

// takeLoads returns each partition's records since it last returned any, or nil
// if there are too few to judge.
func (c *Client) takeLoads(t *topicState) []int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	loads := make([]int64, max(len(t.partitions), int(t.partitionCount.Load())))
	var total int64
	for i, p := range t.partitions {
		loads[i] = int64(p.placed - p.skewChecked)
		total += loads[i]
	}
	if total < recordsForSkew*int64(max(len(loads), 5)) {
		return nil
	}
	for _, p := range t.partitions {
		p.skewChecked = p.placed
	}
	return loads
}
