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

// report follows [Client.end], outside the lock.
func (c *Client) report(d *Delivery, err *Error) {
	failure := ""
	if err != nil {
		if failure = "not_written"; errors.Is(err.Outcome, ErrUnknown) {
			failure = "unknown"
		}
	}
	c.sends.Record(d.ctx, &d.topic.send, failure, c.born.Add(d.began))
	if !d.traced {
		return
	}
	span := trace.SpanFromContext(d.ctx)
	switch {
	case !span.IsRecording():
	case err != nil:
		telemetry.Fail(span, failure, err.Outcome.Error()) // the cause may quote the value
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
	loads := make([]int64, max(len(t.partitions), int(t.width.Load())))
	var total int64
	for i, p := range t.partitions {
		loads[i] = int64(p.placed - p.judged)
		total += loads[i]
	}
	if total < recordsForSkew*int64(max(len(loads), 5)) {
		return nil
	}
	for _, p := range t.partitions {
		p.judged = p.placed
	}
	return loads
}
