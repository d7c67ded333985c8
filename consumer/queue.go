package consumer

import (
	"context"
	"errors"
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
		Cluster: cfg.Cluster, Group: cfg.Group, GroupTopic: cfg.GroupTopic, Topics: c.topics, Config: *cfg.Share,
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
	s.Lag, s.Waiting, s.Suspects, s.CanCopy = now.Lag, now.Waiting, now.Suspects, now.CanCopy
	s.Copies, s.CopyFailures, s.Discarded = now.Copies, now.CopyFailures, now.Discarded
	return membership{joined: now.Joined}
}

func (q *queueSource) Capacity(topic string) (records int, outage bool) {
	return q.c.engine.RouteOf(topic).Capacity()
}

func (q *queueSource) Add(d *share.Delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.draining {
		return
	}
	name := sched.Name{Topic: d.Record.Topic, Index: d.Record.Partition}
	route, p := q.c.engine.RouteOf(name.Topic), q.open[name]
	if p == nil {
		p, _ = route.Open(q.values, name, -1, nil)
		q.open[name] = p
	}
	t := d.Tries
	if t.InOutage { // or each restart would cost a record the attempt that it takes to see the outage again
		route.InheritOutage()
	}
	route.Push(p, d.Record, &ticket{d, route}, sched.Tries{Failed: t.Failed, Blamed: t.Blamed, Waits: t.Waits, MaxBatch: t.MaxBatch})
}

// ticket is a delivery as a [sched.Ticket].
type ticket struct {
	*share.Delivery
	route *engine.Route
}

func (t *ticket) Settle(result sched.Result) {
	switch result.Action {
	case sched.Done:
		t.Accept()
	case sched.Retry, sched.Defer:
		n := result.Tries
		t.RetryAfter(result.Wait, share.Tries{
			Failed: n.Failed, Blamed: n.Blamed, Waits: n.Waits, MaxBatch: n.MaxBatch, InOutage: t.route.InOutage(),
		})
	default:
	}
}

func (q *queueSource) Rescue(ctx context.Context, d *share.Delivery) error {
	// Only a record's own calls can justify dropping it. The blame for a crash is an inference.
	if q.c.cfg.DeadLetter.Topic == "" && !errors.Is(d.Reason, share.ErrHeldTooLong) {
		return d.Reason
	}
	r := d.Record
	return q.c.engine.RouteOf(r.Topic).Dispose(ctx, engine.Letter{
		Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp,
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Attempts: int(d.Tries.Failed), Err: d.Reason,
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
