package sched

import (
	"math"
	"slices"
	"time"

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

// RouteConfig says how a handler's records are run.
type RouteConfig struct {
	Ordering Ordering
	// Exact says that no finished record may run again. Its checkpoints are never shortened.
	Exact bool
	// Run handles a call. It must not change the call or its records.
	Run func(*Call) Outcome

	Concurrency int           // 0 for no limit of its own
	Limiter     *rate.Limiter // of calls; may be nil
	// ProbeWait returns the time between calls in an outage, after so many.
	ProbeWait func(probes int32) time.Duration

	// Tenants, if set, makes tenants take turns. It fills in the tenant of each
	// record, and is called by one goroutine at a time.
	Tenants      func(records []Input, tenants []Tenant)
	TenantLimits TenantLimits

	MaxRecords int // in one call
	MaxBytes   int
	MaxWait    time.Duration // for a call to fill
}

// Route is a handler with its limits, and the partitions that it serves.
type Route struct {
	RouteConfig
	s *Scheduler

	parts    map[Name]*Partition
	last     *Partition // of a ring of those that may have fresh work
	lanes    [laneKinds]lane
	oldCalls map[oldCall]bool

	tenants  map[string]*tenant
	noTenant *tenant // of the records that have none; it has no limits
	unsorted chainQueue
	sorter   chan struct{} // nil unless the sorter runs; closed when it ends

	running    int
	runningOld int      // calls that are not of the fresh lane
	freshCalls int      // since the last of those
	lastOld    laneKind // the lane of that one
	isActive   bool
	look       int // the last search in which it was asked for a call

	done      int64
	bytes     int64
	keys      int
	unwritten int64 // bytes of outputs that are being written, or kept for the source
	unseen    int64 // packed bytes in its partitions' inboxes
	paused    bool
	notBefore time.Duration // set by the limiter and by Outcome.Pause; 0 if not set
	health    health
	waits     waits
}

// Route adds a route.
func (s *Scheduler) Route(cfg RouteConfig) *Route {
	rt := &Route{RouteConfig: cfg, s: s, parts: map[Name]*Partition{}, oldCalls: map[oldCall]bool{}, waits: newWaits()}
	rt.tenants, rt.noTenant = map[string]*tenant{}, &tenant{route: rt}
	if rt.Concurrency == 0 {
		rt.Concurrency = math.MaxInt
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes = append(s.routes, rt)
	return rt
}

// Remove takes a route with no partitions out of the scheduler.
func (rt *Route) Remove() {
	s := rt.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes = slices.DeleteFunc(s.routes, func(other *Route) bool { return other == rt })
}

// activate follows anything that gives the route work.
func (rt *Route) activate() {
	if !rt.isActive {
		rt.isActive, rt.s.active = true, append(rt.s.active, rt)
	}
}

// SetPaused stops or resumes the starting of calls.
func (rt *Route) SetPaused(paused bool) {
	rt.s.mu.Lock()
	defer rt.s.mu.Unlock()
	rt.paused = paused
	rt.s.cutRuns()
	if rt.Tenants != nil {
		rt.startSorter()
	}
	rt.s.wake()
}

// Capacity returns about how many records the route could be running now, and
// whether it is in an outage. Records that only their tenant's limits hold back are
// added, so that they leave room for those of other tenants.
func (rt *Route) Capacity() (records int, outage bool) {
	s := rt.s
	s.mu.Lock()
	defer s.mu.Unlock()
	outage = rt.health.state != healthy || rt.health.unavailable
	switch {
	case rt.paused || s.bytes >= s.cfg.Budget:
		return 0, outage
	case rt.health.state == down:
		return 2, true // something to probe with, and another in case that one is at fault
	}
	calls := min(rt.Concurrency, max(1, s.limit-(s.running-rt.running)))
	if rt.Limiter != nil && float64(rt.Limiter.Limit()) < float64(calls) {
		calls = min(calls, rt.running+rt.Limiter.Burst()+int(rt.Limiter.Limit()))
	}
	return calls*min(rt.MaxRecords, 1<<10) + rt.heldByTenants(), outage
}

// nextCall asks the routes for a call. The one with the fewest running is asked
// first, so that a slow handler cannot gather all the workers from a quick one.
func (s *Scheduler) nextCall() *Call {
	if s.busy() {
		return nil
	}
	s.look++
	for rt := s.leastBusy(); rt != nil; rt = s.leastBusy() {
		if call := rt.nextCall(); call != nil {
			return call
		}
	}
	if s.crowded {
		s.parkHotKeys()
	}
	return nil
}

// leastBusy returns a route with work that this search has not yet asked. Equals take turns.
func (s *Scheduler) leastBusy() (least *Route) {
	i, anyIdle := s.turn, false
	for range s.active {
		i++
		if i >= len(s.active) {
			i = 0
		}
		switch rt := s.active[i]; {
		case !rt.hasWork():
			anyIdle = true
		case rt.look != s.look && (least == nil || rt.running < least.running):
			least, s.turn = rt, i
		}
		if least != nil && least.running == 0 {
			break
		}
	}
	if least != nil {
		least.look = s.look
	}
	if anyIdle && len(s.active) > 1 {
		s.active = slices.DeleteFunc(s.active, func(rt *Route) bool {
			rt.isActive = rt.hasWork()
			return !rt.isActive
		})
	}
	return least
}

func (s *Scheduler) anyReady() bool {
	for _, rt := range s.active {
		if rt.hasWork() && rt.mayStart() {
			return true
		}
	}
	return false
}

// mayStart reports whether the route's limits let it start a call. If time will
// change that, it sets the alarm.
func (rt *Route) mayStart() bool {
	s := rt.s
	// With many workers and several routes, the last worker is kept for the others.
	const many = 16
	if rt.paused || rt.running >= rt.Concurrency || len(s.routes) > 1 && s.limit >= many && rt.running >= s.limit-1 {
		return false
	}
	if rt.unwritten > s.outputRoom { // calls would make outputs faster than they are stored
		return false
	}
	if rt.notBefore > 0 && s.clock() < rt.notBefore {
		s.wakeAt(rt.notBefore)
		return false
	}
	rt.notBefore = 0
	return (rt.health.state != down || rt.probeIsDue()) && (rt.Limiter == nil || rt.hasToken())
}

func (rt *Route) hasToken() bool {
	missing := 1 - rt.Limiter.Tokens()
	if missing <= 0 || rt.Limiter.Limit() == rate.Inf {
		return true
	}
	// The user may change the limit at any time, so never sleep long on it.
	seconds := min(missing/max(0, float64(rt.Limiter.Limit())), tick.Seconds())
	rt.notBefore = rt.s.after(time.Duration(seconds*float64(time.Second)) + 1)
	rt.s.wakeAt(rt.notBefore)
	return false
}

func (rt *Route) started(call *Call) {
	rt.running++
	rt.freshCalls++
	if call.lane != fresh {
		rt.runningOld++
		rt.freshCalls, rt.lastOld = 0, call.lane
	}
	if rt.Limiter != nil {
		rt.Limiter.Reserve()
	}
	rt.noteStart(call)
	if call.tenant != nil {
		call.tenant.started(call)
	}
}

func (rt *Route) ended(call *Call, outcome *Outcome) {
	rt.running--
	if call.lane != fresh {
		rt.runningOld--
	}
	rt.noteEvidence(call, outcome)
	if call.tenant != nil {
		call.tenant.ended()
	}
}
