// Package sched decides which record runs next. It knows no Kafka client: a
// source adds records to a [Partition], and a [Route] runs them.
//
// A record waits in its partition's inbox, in log order, until a free worker
// looks at it. It then joins the chain of its key, and runs if it is that chain's
// first. So only keys that are running or waiting have a chain, any free worker
// takes the oldest record that is ready, and a key that waits holds no worker.
package sched

import (
	"math"
	"sync"
	"time"
)

// tick paces the checks that no event triggers, and is the resolution of the
// clock that times calls.
const tick = 200 * time.Millisecond

// Config is a scheduler's limits.
type Config struct {
	Concurrency int   // calls at once
	Writes      int   // outputs being written at once
	Budget      int64 // bytes of records and waiting keys

	// OnFlow is called when a partition's Full has changed. It must not block or
	// call back.
	OnFlow func()
}

// Scheduler runs the calls of several routes on one pool of workers.
type Scheduler struct {
	cfg         Config
	began       time.Time
	sweepWanted chan struct{} // signals that a partition may have records to read back
	caughtUp    chan struct{} // signals that the workers are no longer far behind
	outputsMany chan struct{}
	quit        chan struct{}
	ticking     sync.WaitGroup
	pool        sync.WaitGroup // workers and writers

	// mu guards the fields below and the state of every route, partition, chain
	// and call. A running call's records belong to its worker.
	mu      sync.Mutex
	limit   int
	alone   bool // see SetAlone
	running int
	workers []*worker
	idle    []*worker
	waking  bool // a worker has been woken and has not yet looked for work
	closed  bool
	quick   quickCalls
	routes  []*Route
	active  []*Route // those that may have work; with patterns, most have none
	turn    int      // the route that started the last call
	look    int      // counts the searches for a route

	now        time.Duration // since began, as of the last tick
	due        chainHeap     // every waiting chain, by the time when it may go on
	tenantsDue minHeap[*tenant]
	alarm      *time.Timer
	alarmAt    time.Duration // never, if it is not set

	toWrite    chainQueue
	writing    map[*chain]write
	outputRoom int64 // see SetOutputRoom

	partitions int
	full       int // partitions
	bytes      int64
	keys       int          // chains that are counted in bytes
	crowded    bool         // some partition may have a hot key to park
	sweeping   []*Partition // those with parked keys, next in turn first

	records spares[Record]
	chains  spares[chain]
	calls   spares[Call]
}

const never = time.Duration(math.MaxInt64)

// New makes a scheduler.
func New(cfg Config) *Scheduler {
	return &Scheduler{
		cfg: cfg, limit: cfg.Concurrency, alarmAt: never, writing: map[*chain]write{}, outputRoom: cfg.Budget / 4,
		sweepWanted: make(chan struct{}, 1), caughtUp: make(chan struct{}, 1), outputsMany: make(chan struct{}, 1),
		quit: make(chan struct{}),
	}
}

// Start must be called before the first partition is opened, and be followed by Close.
func (s *Scheduler) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.began = time.Now()
	s.alarm = time.AfterFunc(never, s.onAlarm)
	s.quick.timer = time.AfterFunc(never, s.checkQuickCalls)
	s.ticking.Go(s.keepTicking)
}

// SetConcurrency changes the limit. Calls above a lowered limit run to their end.
func (s *Scheduler) SetConcurrency(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = n
	s.cutRuns()
	s.wake()
}

// SetAlone makes each call have one record, and start only when no other runs.
func (s *Scheduler) SetAlone(alone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alone = alone
	s.cutRuns()
	s.wake()
}

// Close stops the workers, after every partition has been closed. It returns
// the calls and writes that have not returned; their goroutines end when they do.
func (s *Scheduler) Close() []Running {
	s.mu.Lock()
	s.closed = true
	for _, w := range s.idle {
		w.wake <- struct{}{}
	}
	s.idle = nil
	s.quick.timer.Stop()
	s.alarm.Stop()
	stuck := s.runningFor(0)
	var sorters []chan struct{}
	for _, rt := range s.routes {
		if rt.sorter != nil {
			sorters = append(sorters, rt.sorter)
		}
	}
	s.mu.Unlock()
	awaitSorters(sorters)
	close(s.quit)
	s.ticking.Wait()
	if len(stuck) == 0 {
		s.pool.Wait()
	}
	return stuck
}

func (s *Scheduler) keepTicking() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-s.quit:
			return
		case <-ticker.C:
			s.mu.Lock()
			s.now = s.clock()
			s.reviewBuffer()
			s.mu.Unlock()
		}
	}
}

// clock returns the exact time, which is too dear to read for each record.
func (s *Scheduler) clock() time.Duration { return time.Since(s.began) }

// after returns the time when wait will have passed.
func (s *Scheduler) after(wait time.Duration) time.Duration { return s.clock() + min(wait, never/2) }

// wakeAt makes a worker look for work at that time, or earlier. Whatever holds
// that worker back then sets the alarm again.
func (s *Scheduler) wakeAt(at time.Duration) {
	if at < s.alarmAt && !s.closed {
		s.alarmAt = at
		s.alarm.Reset(at - s.clock())
	}
}

// onAlarm lets the chains go on whose wait is over.
func (s *Scheduler) onAlarm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alarmAt = never
	now := s.clock()
	s.wakeTenants(now)
	for len(s.due) > 0 && s.due[0].key <= int64(now) {
		if c := s.due.pop().item; !c.part.halted {
			c.part.place(c)
		}
	}
	if len(s.due) > 0 {
		s.wakeAt(time.Duration(s.due[0].key))
	}
	s.wake()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
