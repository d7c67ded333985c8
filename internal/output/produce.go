package output

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
)

// flush is produce for a client that sends only when it is told to.
func flush(ctx context.Context, cl *kgo.Client, outputs []*Records) (failedTopic string, err error) {
	return produce(ctx, cl, outputs, func() { _ = cl.Flush(ctx) }) // each record has its own answer
}

// produce sends the outputs. It returns the first failure, or an error if ctx ends first.
func produce(ctx context.Context, cl *kgo.Client, outputs []*Records, sent func()) (failedTopic string, err error) {
	type answer struct {
		topic string
		err   error
	}
	var first atomic.Pointer[answer]
	var left atomic.Int64
	left.Store(1) // until all are handed over
	done := make(chan struct{})
	promise := func(r *kgo.Record, err error) {
		if err != nil {
			first.CompareAndSwap(nil, &answer{r.Topic, err})
		}
		if left.Add(-1) == 0 {
			close(done)
		}
	}
	now := time.Now()
	for _, rs := range outputs {
		records := rs.Unpack()
		left.Add(int64(len(records)))
		for i := range records {
			if records[i].Timestamp.IsZero() {
				records[i].Timestamp = now
			}
			// A record does not get ctx, whose end would fail other callers' records too.
			cl.Produce(context.Background(), &records[i], promise)
		}
	}
	promise(nil, nil)
	sent()
	select {
	case <-done:
	case <-ctx.Done():
	}
	if a := first.Load(); a != nil {
		return a.topic, client.TopicError(a.topic, a.err)
	}
	if left.Load() > 0 {
		return "", context.Cause(ctx)
	}
	return "", nil
}
