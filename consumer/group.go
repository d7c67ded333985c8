package consumer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/crash"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/fetch"
	"github.com/keyweir/keyweir/internal/output"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/rebalance"
)

// groupSource joins a consumer-group member to the engine. It is the member's
// [rebalance.Work] and the engine's [engine.Gate].
type groupSource struct {
	c            *Consumer
	member       *rebalance.Member
	sweeper      fetch.Sweeper
	crashes      *crash.Watch
	transactions *output.Transactions // nil without ExactlyOnce
	rebalances   *atomic.Pointer[[]Rebalance]
	values       context.Context // set by run
}

func newGroupSource(c *Consumer) (source, error) {
	cfg := c.cfg
	rebalances := new(atomic.Pointer[[]Rebalance])
	rebalances.Store(new([]Rebalance))
	hook, err := timeRebalances(cfg, rebalances)
	if err != nil {
		return nil, err
	}
	cfg.Rebalance.OnSettled = hook
	var matcher rebalance.Matcher
	if len(c.patterns) > 0 {
		matcher = patterns{c}
	}
	member, err := rebalance.NewMember(rebalance.Options{
		Cluster: cfg.Cluster, Group: cfg.Group, GroupTopic: cfg.GroupTopic, Topics: c.topics, Matcher: matcher, Config: cfg.Rebalance,
		DrainTimeout: cfg.DrainTimeout, Latest: cfg.Start.latest, From: cfg.Start.at, FetchBytes: cfg.BufferBytes / 8,
	})
	if err != nil {
		return nil, err
	}
	watch := crash.Config{Commit: member.Commit, SetAlone: c.engine.SetAlone, Round: cfg.Concurrency, Log: c.log}
	var transactions *output.Transactions
	if cfg.ExactlyOnce {
		transactions = output.NewTransactions(c.outputs, cfg.Group)
		watch.Round, watch.MostTurns = 8*cfg.Concurrency, 4 // a transaction takes several round trips
	}
	g := &groupSource{
		c: c, member: member, sweeper: fetch.Sweeper{Log: c.log, Group: cfg.Group, Budget: cfg.BufferBytes / 8},
		crashes:      crash.New(watch),
		transactions: transactions, rebalances: rebalances,
	}
	c.engine.Gate = g
	return g, nil
}

func (g *groupSource) run(ctx context.Context) error {
	reader, err := client.New(g.c.cfg.Cluster, nil) // connects only if a key is parked
	if err != nil {
		return err
	}
	defer reader.Close()
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	sweeping.Go(func() { g.sweeper.Run(life, reader, g.nextWant) })
	if g.transactions != nil {
		defer g.transactions.Close()
	}
	g.values = ctx
	return g.member.Run(ctx, g)
}

func (g *groupSource) nextWant(ctx context.Context) (fetch.Want, error) {
	want, err := g.c.engine.NextWant(ctx)
	g.crashes.BeforeSweep(ctx)
	return want, err
}

func (g *groupSource) Transactions() *output.Transactions { return g.transactions }

func (g *groupSource) SetOutputRoom(bytes int64) { g.c.engine.SetOutputRoom(bytes) }

func (g *groupSource) ManyOutputs() <-chan struct{} { return g.c.engine.ManyOutputs() }

func (g *groupSource) reflow() { g.member.Reflow() }

func (g *groupSource) readings() []reading[Status] { return groupReadings }

func (g *groupSource) status(s *Status) membership {
	now := g.member.Status()
	s.CancelledCalls, s.DataLosses = now.Cancelled, now.DataLosses+g.sweeper.DataLosses.Load()
	s.Rebalances, s.CommitFailures, s.CheckpointOverflows = now.Rebalances, now.CommitFailures, now.Overflows
	s.LastRebalances = slices.Clone(*g.rebalances.Load())
	s.RereadBytes, s.OneAtATime = g.sweeper.Bytes.Load(), g.crashes.OneAtATime()
	if g.transactions != nil {
		s.Transactions, s.FailedTransactions = g.transactions.Committed.Load(), g.transactions.Failed.Load()
	}
	return membership{now.Joined, now.Assigning, now.Ends, now.Unreadable}
}

// Enter checks the lease last, since waiting for a commit takes time.
func (g *groupSource) Enter(call *sched.Call) (leave func(), ok bool) {
	leave, ok = g.crashes.Enter(call)
	if ok && g.member.Live() && (leave == nil || call.Context.Err() == nil) {
		return leave, true
	}
	if leave != nil {
		leave()
	}
	return nil, false
}

func (g *groupSource) EndsProcess(r *sched.Record) bool { return g.crashes.EndsProcess(r) }

func (g *groupSource) WaitForRoom(ctx context.Context) error {
	g.c.engine.WaitForWorkers(ctx)
	return ctx.Err()
}

func (g *groupSource) Claim(p rebalance.Partition, from int64, done *rebalance.Checkpoint) (rebalance.Claim, int64) {
	var inherited *checkpoint.Checkpoint
	var note []byte
	if done != nil {
		inherited, note = &checkpoint.Checkpoint{Horizon: done.Horizon, Epoch: done.Epoch, Runs: done.Runs, Keys: done.Keys}, done.Note
	}
	g.crashes.Open(sched.Name(p), note)
	c := &claim{route: g.c.engine.RouteOf(p.Topic), crashes: g.crashes}
	c.Partition, from = c.route.Open(g.values, sched.Name(p), from, inherited)
	if inherited != nil && inherited.Offset() < from {
		c.fed.Do(c.markRunning) // its parked keys get records through sweeps
	}
	return c, from
}

// claim is a [rebalance.Claim] with a hard limit on memory, which the member asks about through Overdrawn.
type claim struct {
	*sched.Partition
	route   *engine.Route
	crashes *crash.Watch
	fed     sync.Once
	tracker engine.PartitionTracker // nil unless the handler has one
}

func (c *claim) Assigned(topic client.Topic, start, rewind int64) {
	if t := c.route.Tracker(); t != nil {
		c.tracker = t.Assigned(c.Partition, engine.Assignment{ClusterID: topic.ClusterID, TopicID: topic.ID, Start: start, Rewind: rewind})
	}
}

func (c *claim) Committed(offset int64, epoch int32) {
	if c.tracker != nil {
		c.tracker.Committed(offset, epoch)
	}
}

func (c *claim) markRunning() { c.crashes.Fed(c.Name) }

func (c *claim) Add(records []*kgo.Record) {
	c.fed.Do(c.markRunning)
	c.route.Add(c.Partition, records)
}

func (c *claim) Progress() *rebalance.Checkpoint { return c.withNote(c.Partition.Progress()) }

func (c *claim) withNote(done *checkpoint.Checkpoint) *rebalance.Checkpoint {
	if done == nil {
		return nil
	}
	note := c.crashes.Note(c.Name, done.Offset(), c.Waiting())
	return &rebalance.Checkpoint{Horizon: done.Horizon, Epoch: done.Epoch, Runs: done.Runs, Keys: done.Keys, Note: note}
}

func (c *claim) ProgressAndOutputs() (progress *rebalance.Checkpoint, records []*output.Records, stored func()) {
	done, outputs := c.Partition.ProgressAndOutputs()
	records = make([]*output.Records, len(outputs))
	for i, o := range outputs {
		records[i] = engine.Records(o)
	}
	return c.withNote(done), records, func() {
		c.DropOutputs(len(outputs))
		c.route.Stored(outputs)
	}
}

func (c *claim) Drain(ctx context.Context) (cancelled int) {
	c.fed.Do(func() {}) // records that still arrive will not run
	defer c.crashes.Drained(c.Name)
	return c.Partition.Drain(ctx)
}

func (c *claim) Close() {
	c.Partition.Close()
	c.crashes.Close(c.Name)
	if c.tracker != nil {
		c.tracker.Closed()
	}
}
