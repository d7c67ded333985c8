package sched

import (
	"context"
	"sync/atomic"
	"time"
)

// Call is one run of a handler, over one record or a batch. No chain is in two
// calls at once.
type Call struct {
	Context context.Context // ends when a record's partition is taken away
	Records []*Record       // each chain's in order
	Outage  bool            // the route was in an outage when the call started
	Probe   bool            // and the call had to wait its turn to test the dependency

	route  *Route
	tenant *tenant // nil in a route without tenants
	chains []*chain
	cancel context.CancelCauseFunc // nil if Context is a partition's
	// outcome is written by the call's worker, and is empty for a call that has not run.
	outcome Outcome
	callFacts
}

// callFacts are the fields that start from zero when a call is reused.
type callFacts struct {
	state callState
	lane  laneKind

	bytes      int
	maxRecords int
	retryBatch bool // its records have a MaxBatch

	started time.Duration
	// The route's and the tenant's, when it started.
	successes, tenantSuccesses int64
}

// callState only ever moves down this list, and may leave states out.
type callState uint8

const (
	forming   callState = iota // it takes more records
	full                       // it takes no more, and is about to start
	running                    // a worker has it
	cancelled                  // its outcome will be ignored
)

// ReturnOnExit gives the outcome of a call whose goroutine is ending through
// [runtime.Goexit], so that Run cannot return one.
func (call *Call) ReturnOnExit(outcome Outcome) { call.outcome = outcome }

type worker struct {
	wake chan struct{}
	// calls has one call, or a run of quick ones; see quick.go.
	calls []*Call
	at    atomic.Int32 // the index of the call that it has begun, or -1 once the run is cut
	round int
	timer stopwatch
}

// wake gets one worker to look for work. That worker wakes the next if more is
// ready, so a burst costs only as many wake-ups as it can use.
func (s *Scheduler) wake() {
	if s.waking || s.busy() || s.closed || s.partitions == 0 {
		return
	}
	s.waking = true
	if n := len(s.idle); n > 0 {
		s.idle[n-1].wake <- struct{}{}
		s.idle = s.idle[:n-1]
		return
	}
	w := &worker{wake: make(chan struct{}, 1)}
	s.workers = append(s.workers, w)
	s.pool.Go(func() { s.work(w) })
}

// busy reports whether no further call may start.
func (s *Scheduler) busy() bool {
	return s.running >= s.limit || s.quick.full() || s.alone && s.running > 0
}

// work is a worker's life: take calls, run them without the lock, finish them.
func (s *Scheduler) work(w *worker) {
	defer s.replaceExited(w)
	s.mu.Lock()
	s.waking = false
	for !s.closed {
		calls := s.take(w)
		if len(calls) == 0 {
			s.idle = append(s.idle, w)
			s.mu.Unlock()
			<-w.wake
			s.mu.Lock()
			s.waking = false
			continue
		}
		s.mu.Unlock()

		w.timer.start(len(calls))
		for i, call := range calls {
			call.outcome = call.route.Run(call)
			if i == len(calls)-1 || !w.goOn(i, call) {
				break
			}
		}
		w.timer.stop()

		s.lockAfter(calls)
		s.limitForQuickCalls(w)
		s.finishAll(w)
	}
	s.mu.Unlock()
}

// take gives the worker its next calls, and returns them.
func (s *Scheduler) take(w *worker) []*Call {
	for call := s.nextCall(); call != nil; call = s.nextOfRun(w) {
		s.start(call)
		w.calls = append(w.calls, call)
	}
	if len(w.calls) > 0 {
		w.round = s.quick.started()
		if !s.waking && !s.busy() && s.anyReady() {
			s.wake()
		}
	}
	return w.calls
}

func (s *Scheduler) finishAll(w *worker) {
	s.quick.ended(w.round, len(w.calls))
	for _, call := range w.calls {
		s.finish(call)
	}
	clear(w.calls)
	w.calls = w.calls[:0]
	if w.at.Load() != 0 {
		w.at.Store(0)
	}
}

// replaceExited covers a call that ended its goroutine.
func (s *Scheduler) replaceExited(w *worker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(w.calls) > 0 {
		s.finishAll(w)
		s.pool.Go(func() { s.work(w) })
	}
}

func (s *Scheduler) start(call *Call) {
	s.running++
	call.state, call.started = running, s.now
	call.route.started(call)
	first := call.chains[0].part
	set(&call.Context, first.ctx)
	for _, c := range call.chains {
		c.part.busy++
		if c.part != first && call.cancel == nil {
			call.Context, call.cancel = context.WithCancelCause(context.WithoutCancel(first.ctx))
		}
	}
}

// finish applies a call's outcome to its records, and moves their chains on.
func (s *Scheduler) finish(call *Call) {
	outcome := &call.outcome
	s.running--
	if call.cancel != nil {
		call.cancel(nil)
	}
	if call.state == cancelled {
		*outcome = Outcome{}
	}
	call.route.ended(call, outcome)

	if outcome.AllDone {
		for _, r := range call.Records {
			r.done = true
		}
	}
	var stops map[*chain]Result
	var now time.Duration // one for the whole call, so that a batch's records are due together
	if len(outcome.Results) > 0 {
		stops = noteResults(call.Records, outcome.Results)
	}
	if stops != nil {
		now = s.clock()
	}
	for _, c := range call.chains {
		p := c.part
		c.call, c.taken = nil, nil
		if stops == nil || c.delay == notDelayed || len(call.Records) == 1 || stops[c].Tries.MaxBatch == 0 {
			c.successes = uint32(call.successes) // the halves of a batch are all one try
		}
		switch {
		case p.closed:
			p.oldCallEnded(c)
		case stops == nil:
			p.place(c)
		default:
			p.placeAfter(c, stops[c], now)
		}
		p.callEnded()
	}
	s.freeCall(call)
}

// noteResults writes results on their records, and returns each chain's first
// that leaves a record unfinished.
func noteResults(records []*Record, results []Result) map[*chain]Result {
	var stops map[*chain]Result
	for i, result := range results {
		r := records[i]
		_, stopped := stops[r.chain]
		if result.Action == Retry || !stopped && result.Action != Again {
			r.Tries = result.Tries
		}
		switch {
		case stopped:
		case result.Action == Done:
			r.done = true
			r.chain.part.setOutput(r, result.Output)
		case result.Action == Write:
			r.chain.part.setOutput(r, result.Output)
		case stops == nil:
			stops = map[*chain]Result{r.chain: result}
		default:
			stops[r.chain] = result
		}
	}
	return stops
}

func (s *Scheduler) newCall(rt *Route, t *tenant, lane laneKind, maxRecords int) *Call {
	call := s.calls.get()
	set(&call.route, rt)
	set(&call.tenant, t)
	call.callFacts = callFacts{lane: lane, maxRecords: maxRecords}
	return call
}

func (s *Scheduler) freeCall(call *Call) {
	if call.cancel != nil {
		call.Context, call.cancel = nil, nil
	}
	call.Records, call.chains, call.outcome = call.Records[:0], call.chains[:0], Outcome{}
	s.calls.put(call, s.limit)
}
