package sched

import (
	"context"
	"slices"
	"time"
)

// Pausing a partition throws away the fetch that is under way. Behind a backlog, each
// partition would fill again and again, and a third of what is fetched be fetched twice.
// So a source is asked to wait while fetching more could not start any call sooner.

const (
	pollDelay   = 20 * time.Millisecond
	longestWait = 50 // in pollDelays
	standstill  = 5  // pollDelays in which workers take nothing
)

// WaitForWorkers waits while the workers are far behind. If some partition could use more records,
// that is for a moment at most. Otherwise it is for as long as they keep taking records, up to a second.
func (s *Scheduler) WaitForWorkers(ctx context.Context) {
	select {
	case <-s.caughtUp:
	default:
	}
	var before int64
	for waits, idle := 0, 0; waits < longestWait && idle < standstill; waits++ {
		unseen, wait := s.backlog(waits > 0)
		if !wait {
			return
		}
		if idle++; unseen != before {
			idle, before = 0, unseen
		}
		select {
		case <-s.caughtUp:
			return
		case <-ctx.Done():
			return
		case <-time.After(pollDelay):
		}
	}
}

// backlog returns the bytes in all inboxes, and whether they are reason to wait.
// Once a partition is full, a moment's wait would only hold up the others.
func (s *Scheduler) backlog(hasWaited bool) (unseen int64, wait bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.routes, (*Route).farBehind) {
		return 0, false
	}
	for _, rt := range s.routes {
		if (hasWaited || s.full > 0) && rt.couldUseMore() {
			return 0, false
		}
		unseen += rt.unseen
	}
	return unseen, true
}

// couldUseMore reports whether a record that is not yet fetched might run soon, or ahead of those that are.
func (rt *Route) couldUseMore() bool {
	for _, p := range rt.parts {
		if p.inbox.head == nil || rt.Tenants != nil || !rt.farBehind() {
			return true
		}
	}
	return false
}

func (rt *Route) farBehind() bool {
	return rt.unseen > rt.s.cfg.Budget/16 && !rt.paused && rt.health.state != down && rt.Limiter == nil
}

func (rt *Route) seen(bytes int64) {
	mark := rt.s.cfg.Budget / 16
	if rt.unseen > mark && rt.unseen-bytes <= mark {
		signal(rt.s.caughtUp)
	}
	rt.unseen -= bytes
}
