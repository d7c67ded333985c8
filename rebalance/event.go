package rebalance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// The causes with which a call's context is cancelled; see [context.Cause].
var (
	ErrRevoked  = errors.New("the partition was revoked and the drain limit has passed")
	ErrLost     = errors.New("the partition was lost")
	ErrStopping = lifecycle.ErrStopping // the same value in packages rebalance and share
)

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// String returns "topic/index".
func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

func (p Partition) compare(q Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, q.Topic), cmp.Compare(p.Index, q.Index))
}

// Event tells a [Hook] what happened.
type Event struct {
	// Partitions are those assigned, revoked or lost, in order. For OnSettled
	// they are all that the member now owns.
	Partitions []Partition

	// Offsets are, for OnAssigned and OnLost, the last known commits; for
	// OnRevoked, those about to be committed; and for OnSettled, those that the
	// broker confirmed for revoked partitions. A partition with none is left out.
	Offsets map[Partition]int64

	// Drain is how long running calls took to end.
	Drain time.Duration

	// Cancelled is how many calls did not end in time. Their records are repeated.
	Cancelled int

	// Elapsed is the time since this member learned of the rebalance.
	Elapsed time.Duration

	// Stopping reports that the member is stopping.
	Stopping bool
}

// slowRebalance is the length from which a rebalance is logged as a warning.
const slowRebalance = 10 * time.Second

// round gathers one rebalance, as this member sees it, for OnSettled.
type round struct {
	began time.Time
	warn  *time.Timer
	event Event
}

// beginRound notes that a rebalance is under way, and returns for how long.
func (s *session) beginRound() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.round == nil && s.life.Err() == nil {
		s.round = &round{began: time.Now(), event: Event{Offsets: map[Partition]int64{}}}
		s.round.warn = time.AfterFunc(slowRebalance, func() {
			s.log.Warn("a rebalance is taking longer than 10s: look for a member that died, has long calls or is in a slow hook")
		})
	}
	if s.round == nil {
		return 0
	}
	return time.Since(s.round.began)
}

func (s *session) endRound() {
	s.mu.Lock()
	r := s.round
	s.round = nil
	s.mu.Unlock()
	if r == nil {
		return
	}
	r.warn.Stop()
	e := r.event
	e.Partitions, e.Elapsed = names(s.holdings(nil)), time.Since(r.began)
	level := slog.LevelDebug
	if e.Elapsed > slowRebalance {
		level = slog.LevelInfo
	}
	s.log.Log(s.life, level, "rebalance settled", "partitions", len(e.Partitions), "took", e.Elapsed.Round(time.Millisecond))
	s.runHook("OnSettled", s.cfg.OnSettled, e)
}

// runHook reports whether the hook succeeded. If not, the member is stopping.
func (m *Member) runHook(name string, hook Hook, e Event) bool {
	if hook == nil {
		return true
	}
	limit := m.run.CleanupEnd
	if name == "OnSettled" {
		limit = m.run.LeaveEnd
	}
	if !m.awaitHookTurn(limit) {
		m.run.Fail(fmt.Errorf("the %s hook was not run, because an earlier hook has not returned", name))
		return false
	}
	ctx, cancel := context.WithTimeoutCause(limit, m.cfg.HookTimeout, errors.New("it outlasted Rebalance.HookTimeout"))
	defer cancel()
	e.Stopping = m.run.Stopping.Err() != nil
	result := make(chan error, 1)
	go func() {
		err := errors.New("it called runtime.Goexit")
		defer func() {
			<-m.hookTurn
			result <- err
		}()
		defer guard.Recover(&err)
		err = hook(ctx, e)
	}()
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		err = context.Cause(ctx)
		m.hookLate.Store(true)
	}
	if err != nil {
		m.run.Fail(fmt.Errorf("the %s hook failed: %w", name, err))
	}
	return err == nil
}

// awaitHookTurn reports whether it got the turn. A hook that has run out of time
// may never return, so it is waited for only one more HookTimeout.
func (m *Member) awaitHookTurn(limit context.Context) bool {
	select {
	case m.hookTurn <- struct{}{}:
		return true
	default:
	}
	for {
		late := m.hookLate.Load()
		select {
		case m.hookTurn <- struct{}{}:
			return true
		case <-limit.Done():
			return false
		case <-time.After(m.cfg.HookTimeout):
			if late {
				return false
			}
		}
	}
}

func names(holdings []*holding) []Partition {
	partitions := make([]Partition, len(holdings))
	for i, h := range holdings {
		partitions[i] = h.Partition
	}
	slices.SortFunc(partitions, Partition.compare)
	return partitions
}

// list writes sorted partitions for a log line, as in "orders/0-3,7 users/1".
func list(partitions []Partition) string {
	var b strings.Builder
	follows := func(i int) bool {
		return i > 0 && i < len(partitions) && partitions[i] == Partition{partitions[i-1].Topic, partitions[i-1].Index + 1}
	}
	for i, p := range partitions {
		switch {
		case i == 0 || p.Topic != partitions[i-1].Topic:
			fmt.Fprintf(&b, " %v", p)
		case !follows(i):
			fmt.Fprintf(&b, ",%d", p.Index)
		case !follows(i + 1):
			fmt.Fprintf(&b, "-%d", p.Index)
		}
	}
	return strings.TrimSpace(b.String())
}
