package contestant

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// consumeIdeal calls the handler in a loop on each goroutine, with no Kafka and no order.
func consumeIdeal(ctx context.Context, job *trial.Job, h *trial.Handler) error {
	event := func(id uint32) trial.Event { return trial.Event{ID: id, Marks: trial.Marks(id, 0)} }
	size := uint32(max(job.Batch, 1))
	var next atomic.Uint32
	var workers sync.WaitGroup
	for i := range job.Concurrency {
		workers.Go(func() {
			time.Sleep(job.Stagger * time.Duration(i) / time.Duration(job.Concurrency))
			for ctx.Err() == nil {
				end := next.Add(size)
				switch {
				case int(end) > job.Records:
					return
				case job.Batch > 0:
					h.HandleBatch(job.Batch, func(i int) trial.Event { return event(end - size + uint32(i)) })
				default:
					_ = h.Handle(event(end - 1)) // key 0 never fails
				}
			}
		})
	}
	workers.Wait()
	return nil
}
