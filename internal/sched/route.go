package sched

import (
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"
)

// Ordering chooses which records share a chain.
type Ordering int

// The orderings.
const (
	ByKey Ordering = iota
	ByPartition
	Unordered
)

// RouteConfig says how one topic's records are run.
type RouteConfig struct {
	Topic    string
	Ordering Ordering
	// Run handles a call and sets its outcome. A record that it leaves not
	// Done runs again.
	Run func(*Call)

	Concurrency int           // 0 for no limit of its own
	Limiter     *rate.Limiter // of calls; may be nil
	Probes      backoff.BackOff

	MaxRecords int // in one call
	MaxBytes   int
	MaxWait    time.Duration // for a call to fill
}

// Route is one topic's handler, with its limits.
type Route struct {
	RouteConfig
	s *Scheduler

	parts   map[int32]*Partition
	last    *Partition // of a ring of those that may have ready work
	forming *Call
	due     time.Time // when forming starts, full or not
	retries []*Call   // failed calls that run again as they are
	fresh   bool      // whether new work goes before retries this time
	ghosts  map[ghost]struct{}

	running   int
	done      int64
	bytes     int64
	unseen    int64 // packed bytes in its partitions' inboxes
	paused    bool
	down      bool      // only probes run
	notBefore time.Time // set by the limiter and by probing
	alarm     *time.Timer
	alarmAt   time.Time
}

// ghost is a chain whose call has outlived its partition.
type ghost struct {
	partition int32
	id        uint64
}

// Route adds a route.
func (s *Scheduler) Route(cfg RouteConfig) *Route {
	rt := &Route{RouteConfig: cfg, s: s, parts: map[int32]*Partition{}, ghosts: map[ghost]struct{}{}}
	if rt.Concurrency == 0 {
		rt.Concurrency = math.MaxInt
	}
	rt.alarm = time.AfterFunc(math.MaxInt64, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		rt.alarmAt = time.Time{}
		s.wake()
	})
	rt.alarm.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes = append(s.routes, rt)
	return rt
}

// SetPaused stops or resumes the starting of calls.
func (rt *Route) SetPaused(paused bool) {
	rt.s.mu.Lock()
	defer rt.s.mu.Unlock()
	rt.paused = paused
	rt.s.wake()
}

// Capacity returns about how many records the route could be running now, and
// whether its dependency is down.
func (rt *Route) Capacity() (records int, down bool) {
	s := rt.s
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case rt.paused || s.bytes >= s.budget:
		return 0, rt.down
	case rt.down:
		return 2, true // something to probe with, and another in case that one is at fault
	}
	calls := min(rt.Concurrency, max(1, s.limit-(s.running-rt.running)))
	if rt.Limiter != nil && float64(rt.Limiter.Limit()) < float64(calls) {
		calls = min(calls, rt.running+rt.Limiter.Burst()+int(rt.Limiter.Limit()))
	}
	return calls * min(rt.MaxRecords, 1<<10), false
}

func (rt *Route) ready() bool { return rt.last != nil || len(rt.retries) > 0 || rt.forming != nil }

// held reports whether the route's own limits keep it from starting a call.
func (rt *Route) held() bool {
	return rt.paused || rt.running >= rt.Concurrency || !rt.notBefore.IsZero() && time.Now().Before(rt.notBefore)
}

// wakeAt makes a worker look for work at t, or earlier.
func (rt *Route) wakeAt(t time.Time) {
	if rt.alarmAt.IsZero() || t.Before(rt.alarmAt) {
		rt.alarmAt = t
		rt.alarm.Reset(time.Until(t))
	}
}

func (rt *Route) take() *Call {
	if !rt.ready() || !rt.admit() {
		return nil
	}
	// Taking turns keeps a crowd of failing calls from starving healthy keys,
	// and makes probes try different records.
	var call *Call
	if rt.fresh = !rt.fresh; rt.fresh {
		call = rt.gather()
	}
	if call == nil {
		call = rt.nextRetry()
	}
	if call == nil && !rt.fresh {
		call = rt.gather()
	}
	if call == nil {
		return nil
	}
	if rt.Limiter != nil {
		rt.Limiter.Reserve()
	}
	if call.Probe = rt.down; call.Probe {
		rt.notBefore = time.Now().Add(rt.Probes.NextBackOff())
		rt.wakeAt(rt.notBefore)
	}
	return call
}

func (rt *Route) admit() bool {
	if rt.held() {
		if !rt.paused && rt.running < rt.Concurrency {
			rt.wakeAt(rt.notBefore)
		}
		return false
	}
	rt.notBefore = time.Time{}
	if rt.Limiter == nil || rt.Limiter.Limit() == rate.Inf {
		return true
	}
	missing := 1 - rt.Limiter.Tokens()
	if missing <= 0 {
		return true
	}
	// The user may change the limit at any time, so never sleep long on it.
	seconds := min(missing/max(0, float64(rt.Limiter.Limit())), tick.Seconds())
	rt.notBefore = time.Now().Add(time.Duration(seconds*float64(time.Second)) + 1)
	rt.wakeAt(rt.notBefore)
	return false
}

func (rt *Route) nextRetry() *Call {
	for len(rt.retries) > 0 {
		call := rt.retries[0]
		rt.retries[0], rt.retries = nil, rt.retries[1:]
		if len(call.Records) > 0 {
			return call
		}
	}
	return nil
}

// gather fills a call from the partitions in turn, and returns it if it is full
// or has waited long enough.
func (rt *Route) gather() *Call {
	call := rt.forming
	if call == nil {
		call = rt.s.newCall(rt)
	}
	for !call.full && rt.last != nil {
		p := rt.last.ringNext
		if p.give(call) {
			rt.last = p
			continue
		}
		if rt.last.ringNext, p.ringNext = p.ringNext, nil; p == rt.last {
			rt.last = nil
		}
	}
	fresh := rt.forming == nil
	set(&rt.forming, nil)
	switch {
	case len(call.Records) == 0:
		rt.s.freeCall(call)
		return nil
	case call.full:
		return call
	case fresh:
		rt.due = time.Now().Add(rt.MaxWait)
	}
	if !time.Now().Before(rt.due) {
		return call
	}
	rt.forming = call
	rt.wakeAt(rt.due)
	return nil
}

// offer puts p in the ring.
func (rt *Route) offer(p *Partition) {
	switch {
	case p.ringNext != nil:
		return
	case rt.last == nil:
		p.ringNext = p
	default:
		p.ringNext, rt.last.ringNext = rt.last.ringNext, p
	}
	rt.last = p
}

// noteHealth starts and ends outages. Only a probe can end one, because a call
// from before the outage says nothing about the dependency now.
func (rt *Route) noteHealth(call *Call, firstSettled bool) {
	switch {
	case call.unavailable:
		wait := call.wait
		if !rt.down {
			rt.down = true
			rt.Probes.Reset()
			wait = max(wait, rt.Probes.NextBackOff())
		}
		if t := time.Now().Add(wait); t.After(rt.notBefore) {
			rt.notBefore = t
		}
		rt.wakeAt(rt.notBefore)
	case call.Succeeded && call.Probe && rt.down:
		rt.down, rt.notBefore = false, time.Time{}
	case call.Probe && rt.down && firstSettled:
		rt.notBefore = time.Time{} // a skipped or dead record tested nothing, so try the next
	}
}
