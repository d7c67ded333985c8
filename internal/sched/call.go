package sched

import (
	"context"
	"slices"
	"time"
)

// Call is one run of a handler, over one record or a batch. No chain is in two
// calls at once.
type Call struct {
	Context context.Context // ends when a record's partition is taken away
	Records []*Record       // each chain's in order
	Probe   bool            // the route's dependency is down

	Succeeded bool // set by Run if the dependency did its job
	outcome
	progress

	route  *Route
	chains []*chain
	cancel context.CancelCauseFunc // nil if Context is a partition's
	timer  *time.Timer
}

type progress struct {
	bytes     int
	full      bool
	repeat    bool
	running   bool
	cancelled bool
	round     int // the crew's
	started   time.Duration
}

type outcome struct {
	together    bool
	split       bool
	unavailable bool
	wait        time.Duration
}

// RetryTogether runs the unfinished records again after wait, with no others,
// as one call or split into two. A chain with a wait of its own is left out.
func (call *Call) RetryTogether(wait time.Duration, split bool) {
	call.outcome = outcome{together: true, split: split, wait: wait}
}

// Unavailable makes the route run only probes, the first after at least wait.
// A batch that is unavailable again is split, in case one record is the cause.
func (call *Call) Unavailable(wait time.Duration) {
	call.outcome = outcome{together: true, split: call.repeat, unavailable: true, wait: wait}
}

func (s *Scheduler) newCall(rt *Route) *Call {
	call := s.calls.get()
	set(&call.route, rt)
	return call
}

func (s *Scheduler) freeCall(call *Call) {
	if call.cancel != nil || call.timer != nil {
		call.Context, call.cancel, call.timer = nil, nil, nil
	}
	call.Records = call.Records[:0]
	call.chains = call.chains[:0]
	call.Probe, call.Succeeded, call.outcome, call.progress = false, false, outcome{}, progress{}
	s.calls.put(call, s.limit)
}

// extend adds as many of c's next records as fit, and reports whether any did.
func (call *Call) extend(c *chain) bool {
	r, before := c.head, len(call.Records)
	if c.call == call {
		r = c.taken.next
	}
	for ; r != nil && !call.full; r = r.next {
		if call.bytes += int(r.to - r.from); call.bytes > call.route.MaxBytes && len(call.Records) > 0 {
			call.full = true
			break
		}
		call.hold(r)
		call.full = len(call.Records) >= call.route.MaxRecords || call.bytes >= call.route.MaxBytes
	}
	return len(call.Records) > before
}

func (call *Call) hold(r *Record) {
	c := r.chain
	if c.call != call {
		c.call = call
		call.chains = append(call.chains, c)
	}
	c.taken = r
	call.Records = append(call.Records, r)
}

func (s *Scheduler) start(call *Call) {
	s.running++
	s.crew.seated++
	call.round = s.crew.round
	call.route.running++
	call.running, call.started = true, s.now
	first := call.chains[0].part
	call.Context = first.ctx
	for _, c := range call.chains {
		c.part.running++
		if c.part != first && call.cancel == nil {
			call.Context, call.cancel = context.WithCancelCause(context.WithoutCancel(first.ctx))
		}
	}
}

// finish ends a call whose Run has returned.
func (s *Scheduler) finish(call *Call) {
	rt := call.route
	s.running--
	if s.crew.finished++; call.round == s.crew.round {
		s.crew.seated--
	}
	rt.running--
	if call.cancel != nil {
		call.cancel(nil)
	}
	if call.cancelled {
		call.outcome, call.Succeeded = outcome{}, false
	}
	rt.noteHealth(call, call.Records[0].Done)
	s.conclude(call)
}

// Narrow ends a running call early for all but the chains whose first record
// that is not Done is wanted. The call's outcome so far applies to those that
// end, and Records becomes what is unfinished of the others, which no longer
// probe. Narrow does nothing and returns false if no chain is wanted, or the
// call has been cancelled.
func (call *Call) Narrow(wanted func(*Record) bool) bool {
	rt, s := call.route, call.route.s
	stays := map[*chain]bool{}
	var staying, ending []*Record
	for _, r := range call.Records {
		if _, decided := stays[r.chain]; !decided && !r.Done {
			stays[r.chain] = wanted(r)
		}
		if stays[r.chain] {
			staying = append(staying, r)
		} else {
			ending = append(ending, r)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(staying) == 0 || call.cancelled {
		return false
	}
	rt.noteHealth(call, call.Records[0].Done || call.Records[0] == staying[0])
	early := s.newCall(rt)
	early.Records, early.outcome = ending, call.outcome
	early.chains = slices.DeleteFunc(slices.Clone(call.chains), func(c *chain) bool { return stays[c] })
	call.chains = slices.DeleteFunc(call.chains, func(c *chain) bool { return !stays[c] })
	call.Records, call.Probe, call.Succeeded, call.outcome = staying, false, false, outcome{}
	s.conclude(early)
	s.wake()
	return true
}

// conclude removes the records that are done, decides when the rest run, and
// frees the call.
func (s *Scheduler) conclude(call *Call) {
	rt := call.route
	var again []*Record
	for _, r := range call.Records {
		c := r.chain
		// A record behind an unfinished one of its chain is not done either.
		if r.Done && !call.cancelled && c.head == r {
			c.part.complete(c)
			continue
		}
		r.Done = false
		if call.together && c.wait == 0 && !c.part.halted {
			again = append(again, r)
		}
	}
	for _, c := range call.chains {
		p, wait, unfinished := c.part, c.wait, c.taken != nil
		c.call, c.wait = nil, 0
		set(&c.taken, nil)
		p.callEnded(c)
		switch {
		case p.closed, unfinished && call.together && wait == 0 && !p.halted:
		case wait > 0 && c.head != nil && !p.halted:
			s.later(rt, []*Record{c.head}, wait, false)
		default:
			p.settle(c)
		}
	}
	if len(again) > 0 {
		s.retryTogether(rt, again, call.outcome)
	}
	s.freeCall(call)
}

func (s *Scheduler) retryTogether(rt *Route, records []*Record, o outcome) {
	if o.unavailable {
		o.wait = 0 // the whole route waits instead
	}
	if !o.split || len(records) == 1 {
		s.later(rt, records, o.wait, true)
		return
	}
	// A chain cannot be in both halves. When only one is left, its second half
	// goes back to waiting behind the first.
	var halves [2][]*Record
	side := map[*chain]int{}
	for _, r := range records {
		if _, ok := side[r.chain]; !ok {
			side[r.chain] = len(side) % 2
		}
		halves[side[r.chain]] = append(halves[side[r.chain]], r)
	}
	if len(side) == 1 {
		s.later(rt, records[:len(records)/2], o.wait, true)
		return
	}
	s.later(rt, halves[0], o.wait, true)
	s.later(rt, halves[1], o.wait, true)
}

// later holds the records' chains for wait. Then they run together, or are
// ready like any others.
func (s *Scheduler) later(rt *Route, records []*Record, wait time.Duration, together bool) {
	call := &Call{route: rt, progress: progress{repeat: true}}
	for _, r := range records {
		call.hold(r)
	}
	if together && wait <= 0 {
		rt.retries = append(rt.retries, call)
		return
	}
	call.timer = time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if together {
			rt.retries = append(rt.retries, call)
		} else {
			for _, c := range call.chains {
				c.call, c.taken = nil, nil
				c.part.settle(c)
			}
		}
		s.wake()
	})
}

// dropHalted lets go of halted partitions' chains, in a call that is not running.
func (call *Call) dropHalted() {
	call.Records = slices.DeleteFunc(call.Records, func(r *Record) bool { return r.chain.part.halted })
	call.chains = slices.DeleteFunc(call.chains, func(c *chain) bool {
		if c.part.halted {
			c.call, c.taken = nil, nil
		}
		return c.part.halted
	})
	if len(call.chains) == 0 && call.timer != nil {
		call.timer.Stop()
	}
}
