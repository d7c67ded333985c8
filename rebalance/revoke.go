package rebalance

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func (s *session) onRevoked(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	gone := func(p Partition) bool { return slices.Contains(revoked[p.Topic], p.Index) }
	s.mu.Lock()
	maps.DeleteFunc(s.pending, func(p Partition, _ bool) bool { return gone(p) })
	s.mu.Unlock()
	s.handOver(s.holdings(func(h *holding) bool { return gone(h.Partition) }))
}

func (s *session) onLost(context.Context, *kgo.Client, map[string][]int32) {
	s.mu.Lock()
	clear(s.pending)
	s.inGroup = false
	s.mu.Unlock()
	s.handOver(s.loseAll())
}

func (s *session) loseAll() []*holding {
	return s.holdings(func(h *holding) bool {
		h.lose(ErrLost)
		return true
	})
}

func (s *session) handOverAll() {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	s.handOver(s.holdings(nil))
	// Partitions may have been on their way in.
	s.assigning.Lock()
	late := s.holdings(nil)
	s.assigning.Unlock()
	s.handOver(late)
}

// handOver returns when the partitions are no longer ours. A stop, a revoke and
// a loss can all ask for the same one: the first does the work, and the others
// wait for it, since the group moves the partition once a callback returns.
func (s *session) handOver(holdings []*holding) {
	var mine []*holding
	s.mu.Lock()
	for _, h := range holdings {
		if !h.leaving {
			h.leaving, mine = true, append(mine, h)
		}
	}
	s.mu.Unlock()
	if len(mine) > 0 {
		s.release(mine)
	}
	for _, h := range holdings {
		<-h.gone
	}
}

func (s *session) release(holdings []*holding) {
	s.beginRound()
	s.Reflow()
	began := time.Now()
	cancelled := s.drain(holdings)
	drain := time.Since(began)
	if s.counts.cancelled.Add(int64(cancelled)); cancelled > 0 {
		s.log.Warn("calls were cancelled, and their records will be repeated; unless the partitions were lost, a longer DrainTimeout avoids this",
			"calls", cancelled, "partitions", list(names(holdings)))
	}

	var kept, lost []*holding
	for _, h := range holdings {
		if h.tenure.Err() == nil {
			kept = append(kept, h)
		} else {
			lost = append(lost, h)
		}
	}
	event := func(holdings []*holding) Event {
		return Event{Partitions: names(holdings), Offsets: map[Partition]int64{}, Drain: drain, Cancelled: cancelled, Elapsed: s.beginRound()}
	}
	var committed map[Partition]int64
	if len(kept) > 0 {
		e := event(kept)
		for _, h := range kept {
			if offset := s.offsetOf(h); offset >= 0 {
				e.Offsets[h.Partition] = offset
			}
		}
		s.runHook("OnRevoked", s.cfg.OnRevoked, e)
		committed = s.handOverProgress(kept)
		s.log.Info("partitions revoked", "partitions", list(e.Partitions), "drain", drain.Round(time.Millisecond))
	}
	if len(lost) > 0 {
		e := event(lost)
		s.mu.Lock()
		for _, h := range lost {
			if h.committed.offset >= 0 {
				e.Offsets[h.Partition] = h.committed.offset
			}
		}
		s.mu.Unlock()
		s.log.Warn("partitions lost: work since their last commit will be repeated", "partitions", list(e.Partitions))
		s.runHook("OnLost", s.cfg.OnLost, e)
	}

	for _, h := range holdings {
		h.lose(ErrLost) // first, so that no renewal follows the handover
		h.claim.Close()
	}
	s.mu.Lock()
	for _, h := range holdings {
		delete(s.owned, h.Partition)
		close(h.gone)
	}
	if r := s.round; r != nil {
		r.event.Drain += drain
		r.event.Cancelled += cancelled
		maps.Copy(r.event.Offsets, committed)
	}
	s.mu.Unlock()
	s.Reflow()
}

// drain ends the partitions' calls: at once on a loss, and otherwise by the
// revoke's limit or the stop's, whichever comes first.
func (s *session) drain(holdings []*holding) int {
	limit, cancel := s.run.DrainEnd, context.CancelFunc(func() {})
	if s.run.Stopping.Err() == nil {
		limit, cancel = context.WithTimeoutCause(limit, s.cfg.DrainTimeout, ErrRevoked)
	}
	defer cancel()
	var cancelled atomic.Int64
	var draining sync.WaitGroup
	for _, h := range holdings {
		draining.Go(func() {
			ctx, cancel := context.WithCancelCause(h.tenure)
			defer cancel(nil)
			defer context.AfterFunc(limit, func() { cancel(context.Cause(limit)) })()
			cancelled.Add(int64(h.claim.Drain(ctx)))
		})
	}
	draining.Wait()
	return int(cancelled.Load())
}

func (s *session) handOverProgress(holdings []*holding) map[Partition]int64 {
	committed, err := s.commitFinally(holdings)
	switch {
	case err == nil:
	case s.run.Stopping.Err() != nil:
		s.run.Fail(fmt.Errorf("the last commit failed, so work since the one before will be repeated: %w", err))
	default:
		s.log.Warn("the commit on revoke failed, so work since the one before will be repeated", "error", err)
	}
	return committed
}

// offsetOf returns the offset that a commit would have now, or -1.
func (s *session) offsetOf(h *holding) int64 {
	if progress := s.progressOf(h, h.claim.Progress().inner()); progress != nil {
		return progress.Offset()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return h.committed.offset
}
