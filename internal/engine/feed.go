package engine

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/fetch"
	"github.com/keyweir/keyweir/internal/packed"
	"github.com/keyweir/keyweir/internal/sched"
)

// Add gives a partition its next records, and is through with them when it returns.
func (rt *Route) Add(p *sched.Partition, records []*kgo.Record) {
	p.Add(len(records), inputs(records))
	// Keys are sampled as they arrive. By the time they are handled, a hot key is
	// held back to the pace of its handler.
	rt.Keys.Add(records...)
	for _, r := range records {
		r.Recycle()
	}
}

// Push gives a partition a record that is only lent.
func (rt *Route) Push(p *sched.Partition, r *kgo.Record, ticket sched.Ticket, tries sched.Tries) {
	rt.Keys.Add(r)
	p.Push(inputs([]*kgo.Record{r})(0), ticket, tries)
}

// NextWant waits until parked keys need records read back.
func (e *Engine) NextWant(ctx context.Context) (fetch.Want, error) {
	p, from, err := e.NextSweep(ctx)
	if err != nil {
		return fetch.Want{}, err
	}
	deliver := func(next int64, records []*kgo.Record) { p.Refill(next, len(records), inputs(records)) }
	return fetch.Want{Partition: fetch.Partition(p.Name), From: from, Deliver: deliver}, nil
}

// inputs reads records for the scheduler. Each input is good until the next is read.
func inputs(records []*kgo.Record) func(int) sched.Input {
	var headers []byte
	return func(i int) sched.Input {
		r := records[i]
		if len(r.Headers) > 0 || len(headers) > 0 {
			headers = packed.AppendHeaders(headers[:0], r.Headers)
		}
		return sched.Input{
			Offset: r.Offset, Millis: r.Timestamp.UnixMilli(), Epoch: r.LeaderEpoch, Marker: r.Attrs.IsControl(),
			Key: r.Key, Value: r.Value, Headers: headers,
		}
	}
}

// Headers returns a record's headers, which share its bytes.
func Headers(r *sched.Record) keyweir.Headers { return packed.Headers(r.Headers()) }
