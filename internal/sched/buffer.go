package sched

// The budget is shared out like this:
//
//   - Three quarters are a pool. A partition may hold as much as is still free of
//     it, and so may a route, so those that are blocked never take it all.
//   - An eighth is split evenly among the partitions, as a floor.
//   - An eighth is the reserve for records that sweeps have read back.
//
// Waiting keys are paid for from the pool, up to half of the budget.

// PauseReason says which limit a partition has reached.
type PauseReason int32

// The reasons.
const (
	NotPaused   PauseReason = iota
	BufferFull              // its records fill its allowance
	TooManyKeys             // waiting keys fill their half of the budget
)

// Paused returns why the partition's source should not fetch for it.
func (p *Partition) Paused() PauseReason { return PauseReason(p.paused.Load()) }

// Full reports whether the partition's source should stop fetching for it.
func (p *Partition) Full() bool { return p.Paused() != NotPaused }

// Overdrawn reports whether even records that have already been fetched should
// be dropped. Short of that, a full partition takes them, to save fetching twice.
func (p *Partition) Overdrawn() bool {
	if !p.Full() {
		return false
	}
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	return p.route.overdrawn()
}

func (rt *Route) overdrawn() bool {
	s := rt.s
	return s.bytes >= s.cfg.Budget || len(s.routes) > 1 && rt.bytes >= s.cfg.Budget/2
}

func (p *Partition) charge(bytes int64) {
	p.bytes += bytes
	p.route.bytes += bytes
	p.route.s.bytes += bytes
	p.route.forgetOutageIfEmpty()
}

// release forgets a record that is in no chain.
func (p *Partition) release(r *Record) {
	p.leaveReserve(r)
	p.charge(-recordSize - r.leaveSegment())
	if r.Ticket != nil || r.output != nil {
		r.Ticket = nil
		p.setOutput(r, nil)
	}
	if r.tenant != nil {
		point(&r.tenant, nil)
	}
	r.Tries, r.done, r.segment = Tries{}, false, nil
	p.route.s.records.put(r, maxSpares)
}

// leaveSegment returns the bytes that are freed.
func (r *Record) leaveSegment() int64 {
	r.segment.held--
	if r.segment.held == 0 {
		return r.segment.size()
	}
	return 0
}

// count charges for a chain that may last.
func (p *Partition) count(c *chain) {
	if !c.counted {
		c.counted = true
		p.addKeys(1)
	}
}

func (p *Partition) uncount() {
	p.addKeys(-1)
	p.route.forgetOutageIfEmpty()
	if p.Paused() == TooManyKeys {
		p.updatePause()
	}
}

func (p *Partition) addKeys(n int) {
	p.keys += n
	p.route.keys += n
	p.route.s.chargeKeys(n)
}

func (s *Scheduler) chargeKeys(n int) {
	s.keys += n
	s.bytes += int64(n) * keyCost
}

// MaxWaitingKeys returns how many keys can wait within a budget.
func MaxWaitingKeys(budget int64) int { return int(budget / 2 / keyCost) }

// tooManyKeys spares a partition that has few, so that others cannot stop it.
func (p *Partition) tooManyKeys() bool {
	if p.keys == 0 {
		return false
	}
	s := p.route.s
	most := MaxWaitingKeys(s.cfg.Budget)
	return s.keys >= most && p.keys > most/4/s.partitions && p.canPark()
}

// allowance is what the partition may hold.
func (p *Partition) allowance() int64 {
	s := p.route.s
	free := s.cfg.Budget/4*3 - s.bytes
	if len(s.routes) > 1 {
		free -= p.route.bytes - p.bytes
	}
	return max(s.cfg.Budget/8/int64(max(s.partitions, 1)), free, 2)
}

// holding is what counts against the partition's allowance.
func (p *Partition) holding() int64 { return p.bytes - p.sweep.bytes }

func (p *Partition) hasFreshWork() bool { return p.inbox.head != nil || len(p.ready) > 0 }

// updatePause decides whether the partition is full. Each pause throws away a
// fetch that is under way, so a full partition stays so until it has drained by
// half or has run out of fresh work.
func (p *Partition) updatePause() {
	rt, s := p.route, p.route.s
	holding, allowance := p.holding(), p.allowance()
	s.crowded = s.crowded || holding >= allowance/2
	switch was := p.Paused(); {
	case p.closed:
	case p.tooManyKeys():
		p.setPause(TooManyKeys)
	case holding >= allowance:
		p.setPause(BufferFull)
	case was == BufferFull && (holding >= allowance/2 || holding > p.pausedAt/2 && p.hasFreshWork()):
	case rt.overdrawn() && rt.bytes >= s.cfg.Budget/2/int64(len(s.routes)) && rt.hasWork():
		// The route has records that it cannot start yet. One more batch for each
		// of its many partitions would take the buffer from other routes.
		p.setPause(BufferFull)
	default:
		p.setPause(NotPaused)
	}
}

func (p *Partition) setPause(reason PauseReason) {
	s, was := p.route.s, p.Paused()
	if reason == was {
		return
	}
	p.pausedAt = p.holding()
	p.paused.Store(int32(reason))
	if was == NotPaused {
		s.full++
	} else if reason == NotPaused {
		s.full--
	}
	if was == TooManyKeys && !p.closed {
		p.route.offer(p)
	}
	s.cfg.OnFlow()
}

// reviewBuffer catches up with time, and with changes that one partition makes
// for the others.
func (s *Scheduler) reviewBuffer() {
	for _, rt := range s.routes {
		for _, p := range rt.parts {
			p.unreviewed = s.cfg.Budget // so that parking looks again: a call may have become slow
			p.parkBlockedKeys()
			p.updatePause()
			if p.inbox.head != nil && !p.halted {
				rt.offer(p)
			}
		}
	}
	if len(s.sweeping) > 0 {
		signal(s.sweepWanted)
	}
	if s.crowded || s.anyReady() {
		s.wake()
	}
}
