package sched

import "time"

// Calls that take less time than scheduling them run faster on one worker than
// on several, which would mostly pass the lock between processors. So a worker
// that finds such calls with a backlog behind them goes solo, and the others
// rest. A timer ends the solo as soon as its pace drops, so a call that blocks
// holds up other keys for two milliseconds at most.

const (
	soloRun     = 256 // calls in a row that a worker judges at a time
	quickCall   = 400 * time.Nanosecond
	soloBacklog = 64 << 10
	soloCheck   = time.Millisecond
	soloPace    = 1000 // calls between checks
)

type solo struct {
	worker *worker
	calls  int
	timer  *time.Timer
}

// run runs a call, and reports whether it ends a run of quick ones.
func (w *worker) run(call *Call) (quick bool) {
	if w.calls++; w.calls%soloRun != 0 {
		call.route.Run(call)
		return false
	}
	last, began := w.runEnded, time.Now()
	call.route.Run(call)
	w.runEnded = time.Now()
	return w.runEnded.Sub(began) < quickCall && began.Sub(last) < soloCheck
}

func (s *Scheduler) offerSolo(w *worker, rt *Route) {
	if s.solo.worker == nil && rt.unseen > soloBacklog {
		s.solo.worker, s.solo.calls = w, 0
		s.solo.timer.Reset(soloCheck)
	}
}

func (s *Scheduler) checkSolo() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.solo.worker == nil:
	case s.solo.calls >= soloPace:
		s.solo.calls = 0
		s.solo.timer.Reset(soloCheck)
	default:
		s.solo.worker = nil
		s.wake()
	}
}
