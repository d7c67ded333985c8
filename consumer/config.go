package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

// Config is a consumer's settings. Cluster and Group are required.
type Config struct {
	Cluster keyweir.Cluster

	// Group names the group whose members share the work.
	Group string

	// GroupTopic names the group's own topic. A consumer group stores its progress
	// there when hundreds of keys wait, and a share group its waiting records. It is
	// created when it is needed. Default: "keyweir." and the group's name.
	GroupTopic string

	// Concurrency is how many calls may run at once, over all handlers.
	// Default: 64.
	Concurrency int

	// Ordering says which records wait for each other. Default: [ByKey], and
	// [Unordered] with Share.
	Ordering Ordering

	// Start is where a group begins a topic that it has no offsets for.
	// Default: [Earliest].
	Start Start

	// BufferBytes bounds the memory of unfinished records and waiting keys. Fetches
	// under way take up to half as much again. The default holds over 200,000
	// waiting keys. Default: 64 MiB.
	BufferBytes int64

	// DrainTimeout is how long running calls may take to finish on a stop or a
	// revoke, before they are cancelled. Default: 10 s.
	DrainTimeout time.Duration

	// CallTimeout cancels a call with [ErrCallTimeout], which counts as a failed
	// attempt. Default: none.
	CallTimeout time.Duration

	// StuckAfter is how long a call may run before it is logged as stuck and
	// fails [Consumer.Liveness]. Default: 5 minutes.
	StuckAfter time.Duration

	// Retry paces and limits the attempts at a record.
	Retry Retry

	// DeadLetter says where records go that cannot succeed. Default: nowhere.
	DeadLetter DeadLetter

	// Middleware surrounds every handler's calls, the first outermost.
	Middleware []Middleware

	// ExactlyOnce commits what handlers [Emit], and dead letters, in Kafka
	// transactions together with the group's progress. A read-committed reader then
	// sees each record's outputs once, through crashes and rebalances. The handler
	// itself may still run again. Rebalance.CommitInterval, which is how long an
	// output waits, then defaults to 100 ms. Default: outputs are at least once.
	ExactlyOnce bool

	// Rebalance has the consumer group's settings and hooks.
	Rebalance rebalance.Config

	// Share, in place of Rebalance, makes the group a share group. It needs
	// DeadLetter. Default: a consumer group.
	Share *share.Config
}

// Ordering says which records are handled one at a time, in log order.
type Ordering int

const (
	// ByKey orders the records of each key. Those with no key count as one key.
	ByKey Ordering = iota + 1
	// ByPartition orders the records of each partition.
	ByPartition
	// Unordered lets any records run at once.
	Unordered
)

var orderings = map[Ordering]sched.Ordering{ByKey: sched.ByKey, ByPartition: sched.ByPartition, Unordered: sched.Unordered}

// Start is a place in a topic. It applies only where the group has no offset.
type Start struct {
	latest bool
	timed  bool
	at     time.Time
}

// Earliest is a topic's first record.
func Earliest() Start { return Start{} }

// Latest is a topic's end at the time when the group first runs. In a consumer
// group, partitions that are added later are read from their first record. In a
// share group it is each partition's end when the group first fetches from it.
func Latest() Start { return Start{latest: true} }

// At is the first record with a timestamp at or after t, or the end if there is
// none yet. Like [Latest], it is fixed when the group first runs.
func At(t time.Time) Start { return Start{timed: true, at: t} }

const (
	maxConcurrency = 1 << 20
	minBuffer      = 64 << 10
)

func (c Config) withDefaults() Config {
	c.Concurrency = cmp.Or(c.Concurrency, 64)
	c.BufferBytes = cmp.Or(c.BufferBytes, 64<<20)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 10*time.Second)
	c.StuckAfter = cmp.Or(c.StuckAfter, 5*time.Minute)
	if c.Share != nil {
		c.Ordering = cmp.Or(c.Ordering, Unordered)
	}
	if c.ExactlyOnce && c.Share == nil {
		c.Rebalance.CommitInterval = cmp.Or(c.Rebalance.CommitInterval, 100*time.Millisecond)
	}
	c.Ordering = cmp.Or(c.Ordering, ByKey)
	c.Retry = c.Retry.withDefaults()
	return c
}

func (c Config) validate() error {
	_, knownOrdering := orderings[c.Ordering]
	switch {
	case c.BufferBytes < minBuffer:
		return fmt.Errorf("BufferBytes is %d: want at least %d, or 0 for the default", c.BufferBytes, minBuffer)
	case slices.ContainsFunc(c.Middleware, func(m Middleware) bool { return m == nil }):
		return errors.New("Config.Middleware has a nil entry")
	case !knownOrdering:
		return fmt.Errorf("Config.Ordering is %d: want ByKey, ByPartition or Unordered", c.Ordering)
	case c.Start.timed && c.Start.at.IsZero():
		return errors.New("Config.Start is At the zero time: give a time, or use Earliest")
	}
	err := cmp.Or(
		checkConcurrency("Concurrency", c.Concurrency),
		checkDuration("DrainTimeout", c.DrainTimeout),
		checkDuration("CallTimeout", c.CallTimeout),
		checkDuration("StuckAfter", c.StuckAfter),
		c.Retry.validate(),
		c.DeadLetter.validate(),
		c.checkGroupTopic(),
	)
	switch {
	case err != nil || c.Share == nil:
		return err
	case c.ExactlyOnce:
		return errors.New("Config.ExactlyOnce cannot be combined with Share, since a share group's progress cannot be part of a transaction")
	case c.Ordering != Unordered:
		return errors.New("Config.Ordering cannot be combined with Share, since a share group has no order: leave one of them unset")
	case !reflect.ValueOf(c.Rebalance).IsZero():
		return errors.New("Config.Rebalance cannot be combined with Share, since share-group members own no partitions: leave one of them unset")
	case c.Start.timed:
		return errors.New("Config.Start cannot be a time with Share: set the group's offsets with kafka-share-groups.sh --reset-offsets --to-datetime")
	}
	return nil
}

func (c Config) ownTopic() string { return cmp.Or(c.GroupTopic, client.OwnTopic(c.Group)) }

func (c Config) checkGroupTopic() error {
	if err := keyweir.RawTopic(c.ownTopic()).Validate(); err != nil {
		return fmt.Errorf("Config.GroupTopic: %w", err)
	}
	return nil
}

func checkConcurrency(field string, n int) error {
	if n < 1 || n > maxConcurrency {
		return fmt.Errorf("%s is %d: want 1 to %d", field, n, maxConcurrency)
	}
	return nil
}

// checkDuration catches a bare number, which Go reads as nanoseconds.
func checkDuration(field string, d time.Duration) error {
	if d != 0 && (d < time.Millisecond || d > 7*24*time.Hour) {
		return fmt.Errorf("%s is %v: want 1ms to a week, or 0 for the default", field, d)
	}
	return nil
}
