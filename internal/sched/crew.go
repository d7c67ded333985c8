package sched

import (
	"runtime"
	"time"
)

// Calls of a few microseconds that never block run fastest on one worker for
// each processor, and calls that take less time than scheduling them on just
// one: more workers would mostly pass the lock around. So when a worker finds
// such calls with a backlog behind them, the scheduler cuts down to a crew of that
// size. A call gives up its seat after a millisecond, and the crew ends when its
// pace drops, so a call that blocks holds up other keys for about that long.

const (
	crewRun     = 256 // calls in a row that a worker judges at a time
	crewBacklog = 64 << 10
	crewCheck   = time.Millisecond
	tinyCall    = 400 * time.Nanosecond
	// The calls that each seat must finish between checks.
	tinyPace, shortPace = 1000, 125
)

type crew struct {
	size     int // 0 if there is none
	pace     int
	seated   int // running calls that started in this round
	finished int // in this round
	round    int
	timer    *time.Timer
}

func (c *crew) full() bool { return c.size > 0 && c.seated >= c.size }

// run runs a call, and returns its length if it ends a run of short ones.
func (w *worker) run(call *Call) (length time.Duration, short bool) {
	if w.calls++; w.calls%crewRun != 0 {
		call.route.Run(call)
		return 0, false
	}
	last, began := w.runEnded, time.Now()
	call.route.Run(call)
	w.runEnded = time.Now()
	return w.runEnded.Sub(began), began.Sub(last) < crewCheck*crewRun/shortPace
}

func (s *Scheduler) formCrew(rt *Route, callLength time.Duration) {
	c := &s.crew
	if rt.unseen < crewBacklog || c.size == 1 || c.size > 1 && callLength >= tinyCall {
		return
	}
	if c.size, c.pace = 1, tinyPace; callLength >= tinyCall {
		c.size = runtime.GOMAXPROCS(0)
		c.pace = shortPace * c.size
	}
	c.nextRound()
}

func (c *crew) nextRound() {
	c.round++
	c.seated, c.finished = 0, 0
	c.timer.Reset(crewCheck)
}

func (s *Scheduler) checkCrew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.crew
	if c.size == 0 || c.finished < c.pace || s.closed {
		c.size = 0
	} else if c.nextRound(); c.size == 1 {
		return // its one worker is keeping up
	}
	s.wake()
}
