package consumer

import (
	"context"
	"sync"

	"github.com/keyweir/keyweir/internal/client"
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
	return w.c.routes[p.Topic].sched.Open(w.values, p.Index, from, done)
}

func (w groupWork) WaitForRoom(ctx context.Context) error { return w.c.sched.WaitForRoom(ctx) }
