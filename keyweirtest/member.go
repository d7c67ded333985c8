package keyweirtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/broker"
	"github.com/keyweir/keyweir/rebalance"
)

// Member is a running consumer.
type Member struct {
	// Consumer is for Status, Pause and the like. Handover replaces it.
	*consumer.Consumer

	c        *Cluster
	cfg      consumer.Config
	handlers []consumer.Handler
	stop     func() error
}

// Run starts a consumer on this cluster, and returns once it has joined its
// group. It runs until the test ends, and fails the test if it stops with an error.
//
// Run replaces cfg.Cluster.Brokers. Where cfg leaves them unset, it logs to the
// test's output, and shortens the commit and heartbeat intervals to 20 ms.
// It leaves cfg.Retry alone, whose defaults take about 50 s to make a dead
// letter of a plain error: shorten them in a test that waits for one.
func (c *Cluster) Run(cfg consumer.Config, handlers ...consumer.Handler) *Member {
	c.t.Helper()
	cfg.Cluster.Brokers, cfg.Cluster.Logger = c.Brokers, cmp.Or(cfg.Cluster.Logger, c.Logger)
	if cfg.Share == nil {
		cfg.Rebalance.CommitInterval = cmp.Or(cfg.Rebalance.CommitInterval, 20*time.Millisecond)
		if cfg.Rebalance.Protocol == rebalance.Classic {
			cfg.Rebalance.HeartbeatInterval = cmp.Or(cfg.Rebalance.HeartbeatInterval, 20*time.Millisecond)
		}
	}
	m := &Member{c: c, cfg: cfg, handlers: handlers}
	c.t.Cleanup(func() {
		if err := m.end(); err != nil {
			c.t.Errorf("keyweirtest: %v", err)
		}
	})
	m.start()
	if cfg.Share != nil && cfg.GroupTopic != "" {
		c.topics[cfg.Group] = append(c.topics[cfg.Group], cfg.GroupTopic)
	}
	for _, topic := range m.Status().Topics {
		if !slices.Contains(c.topics[cfg.Group], topic.Name) {
			c.topics[cfg.Group] = append(c.topics[cfg.Group], topic.Name)
		}
	}
	return m
}

// Stop lets running calls finish, commits and leaves the group, whose other
// members take over. Stopping a stopped member does nothing.
func (m *Member) Stop() {
	m.c.t.Helper()
	m.c.must("stopping", m.end())
}

// Handover stops the member and starts a new one with the same settings and
// handlers, as a deploy does. Hooks run, calls that outlast the drain limit are
// cancelled, and the new member knows only what the old one committed.
func (m *Member) Handover() {
	m.c.t.Helper()
	m.Stop()
	m.start()
}

func (m *Member) start() {
	m.c.t.Helper()
	cfg := m.cfg
	var settled atomic.Bool
	if cfg.Share == nil {
		cfg.Rebalance.OnSettled = func(ctx context.Context, e rebalance.Event) error {
			defer settled.Store(true)
			if hook := m.cfg.Rebalance.OnSettled; hook != nil {
				return hook(ctx, e)
			}
			return nil
		}
	}
	member, err := consumer.New(cfg, m.handlers...)
	m.c.must("starting a member", err)

	running, stop := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() {
		err := member.Run(running)
		if err != nil {
			err = fmt.Errorf("a member of group %q failed: %w", cfg.Group, err)
			m.c.fail(err)
		}
		result <- err
	}()
	m.Consumer, m.stop = member, func() error {
		stop()
		return <-result
	}

	ctx, cancel := m.c.wait()
	defer cancel()
	m.c.must(fmt.Sprintf("joining group %q", cfg.Group), broker.Await(ctx, func() bool {
		if cfg.Share == nil {
			return settled.Load()
		}
		state := member.Status().State
		joined := state != consumer.StateDisconnected && state != consumer.StateStopped
		return joined && (cfg.Start != consumer.Latest() || m.positioned(ctx))
	}))
}

// positioned reports whether the group has a place in every partition. A share
// group's is fixed by its first fetch, which comes after it has joined.
func (m *Member) positioned(ctx context.Context) bool {
	positions, _ := m.c.positions(ctx, m.cfg.Group)
	for _, topic := range m.Status().Topics {
		for _, p := range m.c.Fake.PartitionInfos(topic.Name) {
			if at, ok := positions.Lookup(topic.Name, p.Partition); !ok || at.At < 0 {
				return false
			}
		}
	}
	return true
}

// end stops the consumer if it is running, and returns the result of its Run.
func (m *Member) end() error {
	stop := m.stop
	if m.stop = nil; stop == nil {
		return nil
	}
	return stop()
}
