package consumer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

// queueWork joins a share-group member to the scheduler.
type queueWork struct {
	c      *Consumer
	values context.Context

	mu       sync.Mutex // guards the fields below
	open     map[rebalance.Partition]*sched.Partition
	draining bool
}

func (c *Consumer) runQueue(ctx context.Context) error {
	w := &queueWork{c: c, values: ctx, open: map[rebalance.Partition]*sched.Partition{}}
	err := c.queue.Run(ctx, w)
	for _, p := range w.open {
		p.Close()
	}
	return err
}

func (w *queueWork) Capacity(topic string) (records int, outage bool) {
	return w.c.routes[topic].sched.Capacity()
}

func (w *queueWork) Add(d *share.Delivery) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.draining {
		return
	}
	at := rebalance.Partition{Topic: d.Record.Topic, Index: d.Record.Partition}
	p := w.open[at]
	if p == nil {
		p, _ = w.c.routes[at.Topic].sched.Open(w.values, at.Index, -1, nil)
		w.open[at] = p
	}
	w.c.routes[at.Topic].keys.Add(d.Record)
	p.Push(d.Record, &history{delivery: d, failed: d.Count - 1, blamed: d.Count - 1})
}

func (w *queueWork) Rescue(ctx context.Context, d *share.Delivery) error {
	r := d.Record
	return w.c.routes[r.Topic].dispose(ctx, Failure{
		Err: fmt.Errorf("%d deliveries ended without a result: the record may crash its process, outlast Share.MaxHold, or have been held through restarts or lost connections", d.Count-1),
		Message: Message[[]byte, []byte]{
			Key: r.Key, Value: r.Value, Tombstone: r.Value == nil, Headers: r.Headers, Timestamp: r.Timestamp,
			Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Attempt: d.Count - 1,
		},
	})
}

func (w *queueWork) Drain(ctx context.Context) int {
	w.mu.Lock()
	w.draining = true
	w.mu.Unlock()
	var cancelled atomic.Int64
	var draining sync.WaitGroup
	for _, p := range w.open {
		draining.Go(func() { cancelled.Add(int64(p.Drain(ctx))) })
	}
	draining.Wait()
	return int(cancelled.Load())
}
