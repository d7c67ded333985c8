package rebalance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/lifecycle"
	"github.com/keyweir/keyweir/internal/output"
	"github.com/keyweir/keyweir/internal/overflow"
)

// Options describe a [Member]. Cluster, Group and Topics are required.
type Options struct {
	Cluster keyweir.Cluster
	Group   string
	Topics  []string
	Config  Config

	// Matcher adds topics as they are found. With one, Topics may be empty.
	Matcher Matcher

	// DrainTimeout is how long running calls may take to finish on a stop.
	// Default: 10 s.
	DrainTimeout time.Duration

	// Latest starts a topic for which the group has no offsets at its end, and
	// From at that time. Default: the earliest record.
	Latest bool
	From   time.Time

	// FetchBytes is about how much one round of fetches takes once decoded.
	// Default: 8 MiB.
	FetchBytes int64

	// GroupTopic names the group's own topic, which holds the checkpoints that are
	// too large for a commit. It is created when it is first needed.
	// Default: "keyweir." and the group's name.
	GroupTopic string
}

// Member is one member of a consumer group.
type Member struct {
	opts     Options
	cfg      Config
	log      *slog.Logger
	born     time.Time
	lease    atomic.Int64 // until when, since born, the group cannot have evicted it
	overflow overflow.Store
	hookTurn chan struct{} // held until a hook has returned, however late
	hookLate atomic.Bool   // a hook has run out of time
	current  atomic.Pointer[session]
	run      lifecycle.Lifecycle
	joined   atomic.Bool // at least once

	metadataLimit atomic.Int64
	counts        struct{ rebalances, commitFailures, overflows, cancelled, dataLosses atomic.Int64 }

	// Set by Run.
	work           Work
	admin          *kgo.Client
	transactions   *output.Transactions // nil without exactly-once
	sessionTimeout time.Duration

	mu      sync.Mutex // guards the fields below
	topics  map[string]client.Topic
	startAt kadm.ListedOffsets // see findStart
}

// NewMember checks the options. It does not connect.
func NewMember(opts Options) (*Member, error) {
	opts.Topics = slices.Clone(opts.Topics)
	opts.DrainTimeout = cmp.Or(opts.DrainTimeout, 10*time.Second)
	opts.FetchBytes = cmp.Or(opts.FetchBytes, 8<<20)
	switch {
	case opts.FetchBytes < 0:
		return nil, fmt.Errorf("Options.FetchBytes is %d: want more than 0, or 0 for the default", opts.FetchBytes)
	case opts.Latest && !opts.From.IsZero():
		return nil, errors.New("Options.Latest and Options.From are both set: choose one")
	}
	cfg := opts.Config.withDefaults(opts.DrainTimeout)
	named := opts.Topics
	if len(named) == 0 && opts.Matcher != nil {
		named = []string{"none-yet"}
	}
	if err := cmp.Or(client.ValidateMember(opts.Cluster, opts.Group, named, opts.DrainTimeout), cfg.validate()); err != nil {
		return nil, err
	}
	m := &Member{
		opts: opts, cfg: cfg, log: client.Logger(opts.Cluster).With("group", opts.Group), born: time.Now(),
		overflow: overflow.Store{Cluster: opts.Cluster, Group: opts.Group, Topic: opts.GroupTopic},
		hookTurn: make(chan struct{}, 1),
	}
	m.metadataLimit.Store(checkpoint.MaxSize)
	return m, nil
}

// Run joins the group and feeds work until ctx ends. Then it drains, commits
// and leaves, within the drain limit plus 10 s, and returns nil if all of that
// succeeded. It fails within seconds if it cannot start, and after that rides
// out broker outages. A member runs once.
func (m *Member) Run(ctx context.Context, work Work) error {
	if work == nil {
		return errors.New("the Work given to Run is nil")
	}
	admin, err := client.New(m.opts.Cluster, nil)
	if err != nil {
		return err
	}
	defer admin.Close()
	defer m.overflow.Close()
	start := func(ctx context.Context) error {
		m.work, m.admin = work, admin
		if exact, ok := work.(exactWork); ok {
			m.transactions = exact.Transactions()
		}
		return m.prepare(ctx)
	}
	return m.run.Run(ctx, m.opts.DrainTimeout, start, func() {
		for m.run.Stopping.Err() == nil {
			if err := m.runSession(); err != nil {
				m.run.Fail(err)
			}
		}
	})
}

func (m *Member) prepare(ctx context.Context) (err error) {
	if m.topics, err = client.Check(ctx, m.admin, m.opts.Topics...); err != nil {
		return err
	}
	if _, err := m.findMatches(ctx); err != nil {
		return err
	}
	if err := client.CheckRead(ctx, m.admin, m.topics); err != nil {
		return err
	}
	m.sessionTimeout = m.findSessionTimeout(ctx)
	if m.transactions != nil {
		if err := m.transactions.Start(ctx); err != nil {
			return err
		}
	}
	return m.findStart(ctx)
}

func (m *Member) topic(name string) client.Topic {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.topics[name]
}

// Reflow makes the member ask its claims again whether they are full. It does
// not block.
func (m *Member) Reflow() {
	if s := m.current.Load(); s != nil {
		s.reader.Reflow()
	}
}

// Commit commits the progress of the partitions that the member is not handing
// over, without waiting for [Config.CommitInterval].
// If ctx ends first, the commit goes on.
func (m *Member) Commit(ctx context.Context) error {
	s := m.current.Load()
	if s == nil {
		return errors.New("the member has not joined its group")
	}
	result := make(chan error, 1)
	go func() { result <- s.commitChanges(s.life) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Status is a member's state, with counts since it started.
type Status struct {
	Joined    bool                // it is in the group and in touch with it
	Ends      map[Partition]int64 // each owned partition's end offset, or -1 if not yet known
	Assigning bool                // it has been given partitions that it has not started yet
	// Unreadable are the partitions that are paused, with exactly-once outputs, until
	// their checkpoint can be read from [Options.GroupTopic].
	Unreadable []Partition

	Rebalances     int64
	CommitFailures int64
	Overflows      int64 // commits whose checkpoint did not fit
	Cancelled      int64 // calls that a handover or a stop cut short
	DataLosses     int64 // times that unread records were found deleted or truncated
}

// Status returns the member's state. It is safe to call at any time.
func (m *Member) Status() Status {
	status := Status{
		Ends: map[Partition]int64{}, Rebalances: m.counts.rebalances.Load(), CommitFailures: m.counts.commitFailures.Load(),
		Overflows: m.counts.overflows.Load(), Cancelled: m.counts.cancelled.Load(), DataLosses: m.counts.dataLosses.Load(),
	}
	if s := m.current.Load(); s != nil {
		nothingToJoinFor := len(m.topicNames()) == 0
		s.mu.Lock()
		defer s.mu.Unlock()
		status.Joined = !s.closing && (s.inGroup && m.Live() || nothingToJoinFor)
		status.Assigning = len(s.pending) > 0
		for p, h := range s.owned {
			status.Ends[p] = h.end
			if h.unreadable != nil {
				status.Unreadable = append(status.Unreadable, p)
			}
		}
	}
	return status
}
