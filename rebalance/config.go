package rebalance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Config is a consumer-group member's settings. The zero value is ready to use.
type Config struct {
	// Protocol is how the group agrees on who owns what. Default: [Classic].
	Protocol Protocol

	// Strategies are the ways of assigning partitions that this member offers,
	// best first. The group uses one that every member offers. With [KIP848]
	// give at most one: [Range] picks the broker's range assignor, and a sticky
	// one its uniform assignor. Default: [CooperativeSticky].
	Strategies []Strategy

	// InstanceID makes the member static: it does not leave the group when it
	// stops, and gets its partitions back without a rebalance if it returns
	// within the session timeout. Each running member needs its own.
	// Default: none.
	InstanceID string

	// SessionTimeout is how long the group waits for a silent member. With
	// KIP848 the broker decides, and this is what the member assumes if it may
	// not read the group's settings. Default: 45 s.
	SessionTimeout time.Duration

	// HeartbeatInterval is how soon the member learns of a rebalance. With
	// KIP848 the broker decides. Default: 500 ms, or a sixth of a shorter session.
	HeartbeatInterval time.Duration

	// CommitInterval is how often progress is committed, and so about how much
	// work a crash repeats. Default: 1 s.
	CommitInterval time.Duration

	// DrainTimeout is how long running calls may take to finish when their
	// partition is revoked. The group's rebalance timeout follows from it.
	// Default: the same as for a stop.
	DrainTimeout time.Duration

	// HookTimeout is how long a hook may take. During a stop it has at most
	// 3 s beyond the drain limit. Default: 30 s.
	HookTimeout time.Duration

	// OnAssigned returns before the first call for the new partitions.
	OnAssigned Hook

	// OnRevoked runs when the calls for departing partitions have ended, before
	// their last commit. It also runs on a stop.
	OnRevoked Hook

	// OnLost runs in place of OnRevoked when another member may already own the
	// partitions.
	OnLost Hook

	// OnSettled runs when this member's part in a rebalance or a stop is over,
	// whether or not any of its partitions moved.
	OnSettled Hook
}

// A Hook is told of a change in ownership. Hooks run one at a time, and
// partitions that stay are handled meanwhile. If one returns an error, panics or
// outlasts HookTimeout, the member stops gracefully, still commits what is done,
// and Run returns the error. A failed OnAssigned's partitions are never started.
// Hooks that come due while a late one still runs wait for it, and are left out
// if it takes another HookTimeout or the stop runs out of time.
type Hook func(ctx context.Context, e Event) error

// Protocol is a group protocol.
type Protocol int

const (
	// Classic has the members compute the assignment. Every broker supports it.
	Classic Protocol = iota
	// KIP848 has the broker compute it, with no group-wide pause. It needs Kafka
	// 4.0, and franz-go advises 4.3 or later.
	KIP848
)

// Strategy is a way of assigning partitions, compatible with the one of the
// same name in Java and other clients.
type Strategy int

const (
	// CooperativeSticky moves as few partitions as it can, and stops only those.
	CooperativeSticky Strategy = iota + 1
	// Sticky moves as few as it can, but is eager: a rebalance stops them all.
	Sticky
	// Range is eager, and gives a member the same partitions of each topic.
	Range
	// RoundRobin is eager, and deals out all partitions in turn.
	RoundRobin
)

var balancers = map[Strategy]func() kgo.GroupBalancer{
	CooperativeSticky: kgo.CooperativeStickyBalancer,
	Sticky:            kgo.StickyBalancer,
	Range:             kgo.RangeBalancer,
	RoundRobin:        kgo.RoundRobinBalancer,
}

// String returns the strategy's name in the group protocol.
func (s Strategy) String() string {
	if balancer, ok := balancers[s]; ok {
		return balancer().ProtocolName()
	}
	return fmt.Sprintf("Strategy(%d)", int(s))
}

// longest keeps every timeout within the protocol's 32-bit milliseconds.
const longest = 7 * 24 * time.Hour

func (c Config) withDefaults(stopDrain time.Duration) Config {
	c.Strategies = slices.Clone(c.Strategies)
	if len(c.Strategies) == 0 {
		c.Strategies = []Strategy{CooperativeSticky}
	}
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 45*time.Second)
	c.HeartbeatInterval = cmp.Or(c.HeartbeatInterval, min(500*time.Millisecond, c.SessionTimeout/6))
	c.CommitInterval = cmp.Or(c.CommitInterval, time.Second)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, stopDrain)
	c.HookTimeout = cmp.Or(c.HookTimeout, 30*time.Second)
	return c
}

func (c Config) validate() error {
	for _, field := range []struct {
		name         string
		value, least time.Duration
	}{
		{"SessionTimeout", c.SessionTimeout, 100 * time.Millisecond},
		{"HeartbeatInterval", c.HeartbeatInterval, time.Millisecond},
		{"CommitInterval", c.CommitInterval, time.Millisecond},
		{"DrainTimeout", c.DrainTimeout, time.Millisecond},
		{"HookTimeout", c.HookTimeout, time.Millisecond},
	} {
		if field.value < field.least || field.value > longest {
			return fmt.Errorf("%s is %v: want %v to a week, or 0 for the default", "Rebalance."+field.name, field.value, field.least)
		}
	}
	for i, s := range c.Strategies {
		if balancers[s] == nil || slices.Contains(c.Strategies[:i], s) {
			return fmt.Errorf("Rebalance.Strategies[%d] is %v, which is unknown or listed twice", i, s)
		}
	}
	switch {
	case c.Protocol != Classic && c.Protocol != KIP848:
		return fmt.Errorf("Rebalance.Protocol is %d: want rebalance.Classic or rebalance.KIP848", c.Protocol)
	case c.Protocol == KIP848 && (len(c.Strategies) > 1 || c.Strategies[0] == RoundRobin):
		return errors.New("with KIP848, where the broker assigns, Rebalance.Strategies must be one of Range, Sticky or CooperativeSticky")
	case c.HeartbeatInterval > c.SessionTimeout/3:
		return fmt.Errorf("Rebalance.HeartbeatInterval is %v: want at most a third of SessionTimeout (%v)", c.HeartbeatInterval, c.SessionTimeout)
	case c.InstanceID != strings.TrimSpace(c.InstanceID):
		return fmt.Errorf("Rebalance.InstanceID %q starts or ends with white space", c.InstanceID)
	}
	return nil
}

func (c Config) clientOptions() []kgo.Opt {
	var offered []kgo.GroupBalancer
	for _, s := range c.Strategies {
		offered = append(offered, balancers[s]())
	}
	opts := []kgo.Opt{
		kgo.Balancers(offered...),
		kgo.SessionTimeout(c.SessionTimeout),
		kgo.HeartbeatInterval(c.HeartbeatInterval),
		// A member can be in OnAssigned when a rebalance starts, and must then
		// drain, run OnRevoked and OnSettled, and commit.
		kgo.RebalanceTimeout(min(c.DrainTimeout+3*c.HookTimeout+revokeCommitTimeout+5*time.Second, math.MaxInt32*time.Millisecond)),
	}
	if c.Protocol == KIP848 {
		opts = append(opts, kgo.ServerSideBalancer())
	}
	if c.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(c.InstanceID))
	}
	return opts
}
