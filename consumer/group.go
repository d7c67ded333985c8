package consumer

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/rebalance"
)

// groupWork joins a consumer-group member to the scheduler.
type groupWork struct {
	c      *Consumer
	values context.Context
}

func (c *Consumer) runGroup(ctx context.Context) error {
	reader, err := client.New(c.cfg.Cluster, nil) // connects only if a key is parked
	if err != nil {
		return err
	}
	defer reader.Close()
	var reading sync.WaitGroup
	defer reading.Wait()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	reading.Go(func() { c.catchUp.Run(life, reader, c.sched) })
	return c.group.Run(ctx, groupWork{c, ctx})
}

func (w groupWork) Claim(p rebalance.Partition, from int64, done *rebalance.Checkpoint) (rebalance.Claim, int64) {
	rt := w.c.routes[p.Topic]
	partition, from := rt.sched.Open(w.values, p.Index, from, done)
	return claim{partition, rt}, from
}

// claim samples keys as they arrive. By the time they are handled, a hot key is
// held back to the pace of its handler.
type claim struct {
	*sched.Partition
	rt *route
}

func (c claim) Add(records []*kgo.Record) {
	c.Partition.Add(records)
	c.rt.keys.Add(records...)
	for _, r := range records {
		r.Recycle()
	}
}

func (w groupWork) WaitForRoom(ctx context.Context) error { return w.c.sched.WaitForRoom(ctx) }
