// Package sched decides which record runs next. It talks to no broker: sources
// add records to a [Partition], and a [Route] runs them.
//
// A record waits in its partition's inbox, in log order, until a free worker
// looks at it. If its key is busy the record joins that key's chain, and
// otherwise it runs. So only keys that are running or waiting have a chain, any
// free worker takes the oldest ready record, and a record that waits for a
// retry holds no worker.
package sched

import (
	"sync"
	"time"
)

// tick paces the chores that no event triggers, and is the resolution of the
// clock that times calls.
const tick = 200 * time.Millisecond

// Scheduler runs the calls of several routes on one pool of workers.
type Scheduler struct {
	budget int64
	onFlow func()
	hungry chan struct{} // signals that a parked key wants records
	roomy  chan struct{} // signals that the buffer is under its budget
	quit   chan struct{}
	chores sync.WaitGroup
	pool   sync.WaitGroup

	feedMu sync.Mutex // held while records are added

	// mu guards the fields below and the state of every route, partition, chain
	// and call. A running call's records belong to its worker.
	mu         sync.Mutex
	limit      int
	running    int
	workers    []*worker
	idle       []*worker
	waking     bool // a worker has been woken and has not yet looked for work
	closed     bool
	crew       crew
	now        time.Duration // since Start, as of the last tick
	routes     []*Route
	turn       int
	partitions int
	bytes      int64
	crowded    bool // some partition may have a key to park
	parked     []*chain
	records    spares[Record]
	chains     spares[chain]
	calls      spares[Call]
}

type worker struct {
	wake     chan struct{}
	call     *Call
	calls    int
	runEnded time.Time
}

// New makes a scheduler that runs at most concurrency calls at once and holds
// about budget bytes. It calls onFlow, which must not block or call back, when
// a partition's Full has changed.
func New(concurrency int, budget int64, onFlow func()) *Scheduler {
	return &Scheduler{
		limit: concurrency, budget: budget, onFlow: onFlow,
		hungry: make(chan struct{}, 1), roomy: make(chan struct{}, 1), quit: make(chan struct{}),
	}
}

// Start must be called before the first partition is opened, and be followed by Close.
func (s *Scheduler) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.crew.timer = time.AfterFunc(crewCheck, s.checkCrew)
	s.chores.Go(s.doChores)
}

// SetConcurrency changes the limit. Calls above a lowered limit run to their end.
func (s *Scheduler) SetConcurrency(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = n
	s.wake()
}

// Close stops the workers, after every partition has been closed. It returns
// the calls that have not returned; their workers end when they do.
func (s *Scheduler) Close() []Running {
	s.mu.Lock()
	s.closed = true
	for _, w := range s.idle {
		w.wake <- struct{}{}
	}
	s.idle = nil
	s.crew.timer.Stop()
	for _, rt := range s.routes {
		rt.alarm.Stop()
	}
	stuck := s.runningFor(0)
	s.mu.Unlock()
	close(s.quit)
	s.chores.Wait()
	if len(stuck) == 0 {
		s.pool.Wait()
	}
	return stuck
}

func (s *Scheduler) doChores() {
	began, ticker := time.Now(), time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-s.quit:
			return
		case now := <-ticker.C:
			s.mu.Lock()
			s.now = now.Sub(began)
			s.reflow()
			s.mu.Unlock()
		}
	}
}

// wake gets one worker to look for work. That worker wakes the next if more is
// ready, so a burst costs only as many wake-ups as it can use.
func (s *Scheduler) wake() {
	if s.waking || s.running >= s.limit || s.closed || s.partitions == 0 || s.crew.full() {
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

func (s *Scheduler) work(w *worker) {
	defer s.replace(w)
	s.mu.Lock()
	s.waking = false
	for !s.closed {
		call := s.take()
		if call == nil {
			s.idle = append(s.idle, w)
			s.mu.Unlock()
			<-w.wake
			s.mu.Lock()
			s.waking = false
			continue
		}
		w.call = call
		s.mu.Unlock()
		length, short := w.run(call)
		s.mu.Lock()
		if short {
			s.formCrew(call.route, length)
		}
		w.call = nil
		s.finish(call)
	}
	s.mu.Unlock()
}

// replace covers a call that ended its goroutine with runtime.Goexit.
func (s *Scheduler) replace(w *worker) {
	if w.call == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	call := w.call
	w.call = nil
	s.finish(call)
	s.pool.Go(func() { s.work(w) })
}

// take starts the next call, giving the routes turns.
func (s *Scheduler) take() *Call {
	if s.running >= s.limit || s.crew.full() {
		return nil
	}
	for range s.routes {
		if s.turn++; s.turn >= len(s.routes) {
			s.turn = 0
		}
		call := s.routes[s.turn].take()
		if call == nil {
			continue
		}
		s.start(call)
		if !s.waking && !s.crew.full() && s.anyReady() {
			s.wake()
		}
		return call
	}
	if s.crowded {
		s.parkCrowders()
	}
	return nil
}

func (s *Scheduler) anyReady() bool {
	for _, rt := range s.routes {
		if rt.ready() && rt.admit() {
			return true
		}
	}
	return false
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
