package sched

import (
	"runtime"
	"time"
)

// Calls of a few microseconds that never block run fastest on one worker for
// each processor, and calls that take less time than scheduling them on just
// one: more workers would mostly pass the lock around. So when a worker finds
// such calls with a backlog behind them, the scheduler uses only that many
// workers. A call stops counting towards them after a millisecond, and the limit
// is lifted when the pace drops, so a call that blocks holds up other keys for
// about that long.

const (
	timeEvery    = 256 // a worker times one call in so many
	quickBacklog = 64 << 10
	quickCheck   = time.Millisecond
	tinyCall     = 400 * time.Nanosecond
	// The calls that each worker must finish between checks.
	tinyPace, shortPace = 1000, 125
)

// quickCalls is the lower limit on workers. Time is cut into rounds, each of
// which ends with a check.
type quickCalls struct {
	workers  int // 0 while there is no such limit
	pace     int
	running  int // calls that started in this round
	finished int // in this round
	round    int
	timer    *time.Timer
}

func (q *quickCalls) full() bool { return q.workers > 0 && q.running >= q.workers }

func (q *quickCalls) started() (round int) {
	q.running++
	return q.round
}

func (q *quickCalls) ended(round int) {
	q.finished++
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
	calls        int
	began, ended time.Time
	quick        bool // the calls since the last timed one have all been quick
}

func (w *stopwatch) start() (timed bool) {
	w.calls++
	if w.calls%timeEvery != 0 {
		return false
	}
	w.began = time.Now()
	w.quick = w.began.Sub(w.ended) < quickCheck*timeEvery/shortPace
	return true
}

// limitForQuickCalls follows a timed call.
func (s *Scheduler) limitForQuickCalls(rt *Route, w *stopwatch) {
	q, tiny := &s.quick, w.ended.Sub(w.began) < tinyCall
	switch {
	case !w.quick || rt.unseen < quickBacklog || q.workers == 1 || q.workers > 1 && !tiny:
		return
	case tiny:
		q.workers, q.pace = 1, tinyPace
	default:
		q.workers = runtime.GOMAXPROCS(0)
		q.pace = shortPace * q.workers
	}
	q.nextRound()
}

func (s *Scheduler) checkQuickCalls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := &s.quick
	if q.workers == 0 || q.finished < q.pace || s.closed {
		q.workers = 0
	} else {
		q.nextRound()
	}
	if q.workers != 1 { // a single worker that keeps up needs no company
		s.wake()
	}
}
