package sched

import "context"

// Full reports whether the partition's source should stop fetching for it.
func (p *Partition) Full() bool { return p.full.Load() }

// WaitForRoom blocks while the whole buffer is in use. Partitions fill up well
// before that, so only fetches that overshoot get it there.
func (s *Scheduler) WaitForRoom(ctx context.Context) error {
	for {
		s.mu.Lock()
		room := s.bytes < s.budget
		s.mu.Unlock()
		if room {
			return nil
		}
		select {
		case <-s.roomy:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pin counts one more (+1) or one less (-1) holder of the record's memory, and
// returns the change in bytes held.
func (r *Record) pin(delta int32) int64 {
	bytes := int64(r.size)
	if c := r.chunk; c != nil {
		bytes -= int64(len(r.data))
		if c.held += delta; c.held == max(delta, 0) {
			bytes += chunkSize
		}
	}
	return bytes * int64(delta)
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
	p.charge(r.pin(-1))
	s := p.route.s
	*r = Record{}
	if s.freeCount*recordSize < s.budget/8 {
		r.next, s.free = s.free, r
		s.freeCount++
	}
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
