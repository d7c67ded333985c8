package sched

import (
	"context"
	"slices"
	"time"
)

// Full reports whether the partition's source should stop fetching for it.
func (p *Partition) Full() bool { return p.full.Load() }

// breather is how long fetching waits for workers that have plenty to do.
const breather = 20 * time.Millisecond

// WaitForRoom blocks while the whole buffer is in use. Partitions fill up well
// before that, so only fetches that overshoot get it there.
//
// It also waits a moment while the workers are far behind. With quick handlers
// that keeps partitions from filling, and each pause would waste a fetch.
func (s *Scheduler) WaitForRoom(ctx context.Context) error {
	var rested <-chan time.Time
	for patient := true; ; {
		s.mu.Lock()
		room := s.bytes < s.budget && (!patient || !slices.ContainsFunc(s.routes, (*Route).behind))
		s.mu.Unlock()
		if room {
			return nil
		}
		if rested == nil {
			rested = time.After(breather)
		}
		select {
		case <-s.roomy:
		case <-rested:
			patient = false
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (rt *Route) behind() bool {
	return rt.unseen > rt.s.budget/16 && !rt.paused && !rt.down && rt.Limiter == nil
}

func (rt *Route) seen(bytes int64) {
	if rt.unseen -= bytes; rt.unseen <= rt.s.budget/16 && rt.unseen+bytes > rt.s.budget/16 {
		signal(rt.s.roomy)
	}
}

func (p *Partition) charge(bytes int64) {
	s := p.route.s
	p.bytes += bytes
	if p.route.bytes += bytes; p.route.bytes == 0 {
		p.route.down = false // there is nothing left to probe with
	}
	if s.bytes += bytes; s.bytes < s.budget && s.bytes-bytes >= s.budget {
		signal(s.roomy)
	}
}

// release forgets a record that is in no queue.
func (p *Partition) release(r *Record) {
	bytes := recordSize
	if r.segment.held--; r.segment.held == 0 {
		bytes += r.segment.size()
	}
	p.charge(-bytes)
	if r.State != nil || r.headers != nil {
		r.State, r.headers = nil, nil
	}
	r.Done, r.segment = false, nil
	p.route.s.records.put(r, maxSpares)
}

// allowance is what one partition may hold. Three quarters of the budget are a
// pool, of which a partition may hold as much as is still free, so that blocked
// partitions never take it all. An eighth is split evenly as a floor, and an
// eighth is for parked keys.
func (s *Scheduler) allowance() int64 {
	return max(s.budget/8/int64(max(s.partitions, 1)), s.budget/4*3-s.bytes, 2)
}

// holding is what counts against the partition's allowance.
func (p *Partition) holding() int64 {
	bytes := p.bytes
	for _, c := range p.parked {
		bytes -= c.bytes
	}
	return bytes
}

func (p *Partition) hasReady() bool { return p.inbox.head != nil || len(p.ready) > 0 }

// reflow decides whether the partition is full. Each pause throws away a fetch
// that is under way, so a full partition stays so until it has drained by half
// or has run out of ready work.
func (p *Partition) reflow() {
	rt, s := p.route, p.route.s
	holding, allowance := p.holding(), s.allowance()
	was := p.full.Load()
	full := holding >= allowance
	if was {
		full = holding >= allowance/2 || holding > p.fullAt/2 && p.hasReady()
	} else if holding >= allowance/2 {
		s.crowded = true
	}
	// A topic that cannot start calls must not fill the buffer one batch for
	// each of its partitions, while other topics need it.
	if n := int64(len(s.routes)); !full && n > 1 && s.bytes >= s.budget/2 && rt.bytes >= s.budget/2/n {
		full = rt.ready() && rt.held()
	}
	if full != was {
		p.fullAt = holding
		p.full.Store(full)
		s.onFlow()
	}
}

// reflow catches up with changes that one partition makes for the others.
func (s *Scheduler) reflow() {
	for _, rt := range s.routes {
		for _, p := range rt.parts {
			p.reflow()
			s.crowded = s.crowded || p.full.Load()
		}
	}
	if s.crowded {
		s.wake()
	}
}
