package sched

import (
	"runtime"
	"slices"
	"time"
)

// Calls of a few microseconds that never block run fastest on one worker for each
// processor, and calls that take less time than scheduling them on just one: more
// workers would mostly pass the lock around. So when a worker finds such calls with
// a backlog behind them, the scheduler uses only that many workers, and each takes a
// run of calls, for different keys, in one round of the lock.
//
// A check every millisecond cuts the runs short, and stops counting calls that are
// still running. It ends all this when the pace drops. So a call that blocks holds
// up other keys for about that long.

const (
	timeEvery    = 256 // a worker reads the clock once in so many calls
	quickBacklog = 64 << 10
	quickCheck   = time.Millisecond
	tinyCall     = 400 * time.Nanosecond
	// The calls that each worker must finish between checks.
	tinyPace, shortPace = 1000, 125

	longestRun       = 32
	triesForEachCall = 1000 // see lockAfter
)

// quickCalls is the lower limit on workers. Time is cut into rounds, each of
// which ends with a check.
type quickCalls struct {
	workers  int // 0 while there is no such limit
	pace     int
	route    *Route
	running  int // workers that took calls in this round
	finished int // calls, in this round
	round    int
	inRuns   []*worker
	timer    *time.Timer
}

func (q *quickCalls) full() bool { return q.workers > 0 && q.running >= q.workers }

func (q *quickCalls) started() (round int) {
	q.running++
	return q.round
}

func (q *quickCalls) ended(round, calls int) {
	q.finished += calls
	if round == q.round {
		q.running--
	}
}

func (q *quickCalls) nextRound() {
	q.round++
	q.running, q.finished = 0, 0
	q.timer.Reset(quickCheck)
}

// stopwatch times some of one worker's calls.
type stopwatch struct {
	calls        int // since the last timed ones
	timed        int // how many are being timed; 0 for none
	began, ended time.Time
	quick        bool // the calls since the last timed ones have all been quick
}

func (w *stopwatch) start(calls int) {
	w.calls, w.timed = w.calls+calls, 0
	if w.calls >= timeEvery {
		w.calls, w.timed, w.began = 0, calls, time.Now()
		w.quick = w.began.Sub(w.ended) < quickCheck*timeEvery/shortPace
	}
}

func (w *stopwatch) stop() {
	if w.timed > 0 {
		w.ended = time.Now()
	}
}

// limitForQuickCalls follows a worker's calls.
func (s *Scheduler) limitForQuickCalls(w *worker) {
	q, rt, timer := &s.quick, w.calls[0].route, &w.timer
	if timer.timed == 0 || !timer.quick || rt.unseen < quickBacklog {
		return
	}
	q.route = rt
	switch tiny := timer.ended.Sub(timer.began) < tinyCall*time.Duration(timer.timed); {
	case q.workers == 1 || q.workers > 1 && !tiny:
		return
	case tiny:
		q.workers, q.pace = 1, tinyPace
	default:
		q.workers = runtime.GOMAXPROCS(0)
		q.pace = shortPace * q.workers
	}
	q.nextRound()
}

// nextOfRun returns one more call for a worker that is taking calls, or nil. A
// call that is cut from a run goes back untried, so it must not have spent a rate
// token, a tenant's turn or a probe.
func (s *Scheduler) nextOfRun(w *worker) *Call {
	q, rt := &s.quick, w.calls[0].route
	switch {
	case q.workers == 0 || rt != q.route || s.alone || s.running >= s.limit || len(w.calls) >= min(longestRun, s.limit/q.workers):
		return nil
	case rt.Limiter != nil || rt.Tenants != nil || rt.health.state != healthy || rt.hasOldWork():
		return nil
	case rt.last == nil || !rt.last.ringNext.nextKeyIsFree():
		return nil // with few keys, looking further would empty the inbox
	}
	if !slices.Contains(q.inRuns, w) {
		q.inRuns = append(q.inRuns, w)
	}
	return rt.nextCall()
}

func (p *Partition) nextKeyIsFree() bool {
	return len(p.ready) > 0 || p.inbox.head != nil && p.chains.get(p.inbox.firstID()) == nil
}

// goOn reports whether the worker may begin the call after call, which is at index i of its run.
func (w *worker) goOn(i int, call *Call) bool {
	return call.outcome.Evidence != Unavailable && w.at.CompareAndSwap(int32(i), int32(i+1))
}

// lockAfter takes the lock for a worker that has run these calls. After a run, it first tries for about
// as long as another worker holds it for one, because a goroutine that sleeps takes far longer to wake.
func (s *Scheduler) lockAfter(calls []*Call) {
	for range (len(calls) - 1) * triesForEachCall {
		if s.mu.TryLock() {
			return
		}
	}
	s.mu.Lock()
}

// cutRuns leaves each worker only the call that it has begun. Those before it have
// their outcomes, and those after it are as if they had not been taken. The caller wakes a worker for them.
func (s *Scheduler) cutRuns() {
	for _, w := range s.quick.inRuns {
		if len(w.calls) < 2 {
			continue
		}
		calls, at := w.calls, int(w.at.Swap(-1))
		w.calls = []*Call{calls[at]} // the worker still reads the old slice
		for i, call := range calls {
			if i != at {
				s.finish(call)
			}
		}
		s.quick.finished += at
	}
	s.quick.inRuns = s.quick.inRuns[:0]
}

func (s *Scheduler) checkQuickCalls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cutRuns()
	q := &s.quick
	if q.workers == 0 || q.finished < q.pace || s.closed {
		q.workers, q.route = 0, nil
	} else {
		q.nextRound()
	}
	if q.workers != 1 { // a single worker that keeps up needs no company
		s.wake()
	}
}
