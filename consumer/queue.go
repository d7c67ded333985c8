package consumer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/share"
)

// queueSource joins a share-group member to the engine. It is the member's [share.Work].
type queueSource struct {
	c      *Consumer
	member *share.Member
	values context.Context // set by run

	mu       sync.Mutex // guards the fields below
	open     map[sched.Name]*sched.Partition
	draining bool
}

func newQueueSource(c *Consumer) (source, error) {
	cfg := c.cfg
	member, err := share.NewMember(share.Options{
		Cluster: cfg.Cluster, Group: cfg.Group, Topics: c.topics, Config: *cfg.Share,
		DrainTimeout: cfg.DrainTimeout, Latest: cfg.Start.latest, BufferBytes: cfg.BufferBytes,
	})
	return &queueSource{c: c, member: member, open: map[sched.Name]*sched.Partition{}}, err
}

func (q *queueSource) run(ctx context.Context) error {
	q.values = ctx
	err := q.member.Run(ctx, q)
	for _, p := range q.open {
		p.Close()
	}
	return err
}

// reflow does nothing: the member asks for the capacity by itself.
func (q *queueSource) reflow() {}

func (q *queueSource) readings() []reading[Status] { return shareReadings }

func (q *queueSource) status(s *Status) membership {
	now := q.member.Status()
	s.CancelledCalls, s.Held = now.Cancelled, now.Held
	s.Renewals, s.Redeliveries, s.AckFailures, s.LocksLost = now.Renewals, now.Redeliveries, now.AckFailures, now.LocksLost
	return membership{joined: now.Joined}
}

func (q *queueSource) Capacity(topic string) (records int, outage bool) {
	return q.c.routes[topic].Capacity()
}

func (q *queueSource) Add(d *share.Delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.draining {
		return
	}
	name := sched.Name{Topic: d.Record.Topic, Index: d.Record.Partition}
	route, p := q.c.routes[name.Topic], q.open[name]
	if p == nil {
		p, _ = route.Open(q.values, name, -1, nil)
		q.open[name] = p
	}
	earlier := int32(d.Count - 1)
	route.Push(p, d.Record, ticket{d}, sched.Tries{Failed: earlier, Blamed: earlier})
}

// ticket is a delivery as a [sched.Ticket].
type ticket struct{ *share.Delivery }

func (t ticket) Settle(result sched.Result) {
	switch result.Action {
	case sched.Done:
		t.Accept()
	case sched.Retry, sched.Defer:
		t.Retrying()
	default:
	}
}

func (q *queueSource) Rescue(ctx context.Context, d *share.Delivery) error {
	r := d.Record
	return q.c.routes[r.Topic].Dispose(ctx, engine.Letter{
		Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp,
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Attempts: d.Count - 1,
		Err: fmt.Errorf("%d deliveries ended without a result: the record may crash its process, outlast Share.MaxHold, "+
			"or have been held through restarts or lost connections", d.Count-1),
	})
}

func (q *queueSource) Drain(ctx context.Context) int {
	q.mu.Lock()
	q.draining = true
	q.mu.Unlock()
	var cancelled atomic.Int64
	var draining sync.WaitGroup
	for _, p := range q.open {
		draining.Go(func() { cancelled.Add(int64(p.Drain(ctx))) })
	}
	draining.Wait()
	return int(cancelled.Load())
}
