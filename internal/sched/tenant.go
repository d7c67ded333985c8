package sched

import (
	"cmp"
	"slices"
	"time"
	"unsafe"
)

// In a route with tenants, each tenant has the lanes for itself, and a lane
// of the route is the tenants that take turns in it. A batch has one tenant.

// TenantLimits apply to each tenant. Zero means no limit.
type TenantLimits struct {
	Concurrency int
	Interval    time.Duration // between the starts of its calls
}

// tenant exists while it has records, and after that until its limits have lapsed.
type tenant struct {
	name   string
	route  *Route
	lanes  [laneKinds]lane
	inTurn [laneKinds]bool // it is in that lane of the route
	users  int             // records and chains that point to it
	keys   int             // chains

	running   int
	notBefore time.Duration // set by its rate and by Outcome.Pause
	alarmAt   time.Duration // of its entry in Scheduler.tenantsDue; 0 for none
	health    health

	// When the buffer is short, a tenant with a long queue has its further keys
	// parked. It asks for them back a portion at a time, so that the sweep's reserve
	// serves all such tenants.
	parked    chainQueue
	requested int
	keyBytes  int64 // what the last of them took
	portion   int   // how many it last asked for
}

const (
	// tenantCost is how many waiting keys a tenant counts as.
	tenantCost = int(int64(unsafe.Sizeof(tenant{}))/keyCost) + 2
	// longQueue is the length up to which a tenant's keys are never parked for its sake.
	longQueue = 16
)

func (rt *Route) tenantNamed(name string) *tenant {
	t := rt.tenants[name]
	if t == nil {
		t = &tenant{name: name, route: rt}
		rt.tenants[name] = t
		rt.s.chargeKeys(tenantCost)
	}
	return t
}

// point sets a record's or a chain's tenant, which may be nil.
func point(field **tenant, t *tenant) {
	old := *field
	if *field = t; t != nil {
		t.users++
	}
	if old != nil {
		old.users--
		old.forgetIfUnused()
	}
}

func (c *chain) setTenant(t *tenant) {
	if c.tenant == t {
		return
	}
	if c.tenant != nil {
		c.tenant.keys--
	}
	if t != nil {
		t.keys++
	}
	point(&c.tenant, t)
}

func (t *tenant) forgetIfUnused() {
	rt, s := t.route, t.route.s
	switch {
	case t.users > 0 || t.running > 0 || rt.tenants[t.name] != t:
	case s.clock() < t.notBefore:
		t.wakeAt(t.notBefore)
	default:
		delete(rt.tenants, t.name)
		s.chargeKeys(-tenantCost)
		if len(rt.tenants) == 0 {
			rt.tenants = map[string]*tenant{} // a map never gives back its memory
		}
	}
}

// wakeAt offers the tenant its turns again at that time, or earlier.
func (t *tenant) wakeAt(at time.Duration) {
	if s := t.route.s; t.alarmAt == 0 || at < t.alarmAt {
		t.alarmAt = at
		s.tenantsDue.push(int64(at), t)
		s.wakeAt(at)
	}
}

func (s *Scheduler) wakeTenants(now time.Duration) {
	for len(s.tenantsDue) > 0 && s.tenantsDue[0].key <= int64(now) {
		t := s.tenantsDue.pop().item
		t.alarmAt = 0
		t.offer()
		t.forgetIfUnused()
	}
	if len(s.tenantsDue) > 0 {
		s.wakeAt(time.Duration(s.tenantsDue[0].key))
	}
}

// offer puts the tenant at the back of each lane in which it has work.
func (t *tenant) offer() {
	for kind := range t.lanes {
		if l := &t.route.lanes[kind]; t.lanes[kind].hasWork() && !t.inTurn[kind] {
			t.inTurn[kind], l.tenants = true, append(l.tenants, t)
			t.route.activate()
		}
	}
}

// mayStart reports whether the tenant's limits let it start a call. If not, the
// end of one of its calls or its alarm will offer it again.
func (t *tenant) mayStart() bool {
	if most := t.route.TenantLimits.Concurrency; most > 0 && t.running >= most && t != t.route.noTenant {
		return false
	}
	at := t.notBefore
	if t.health.state == down {
		at = max(at, t.health.nextProbe)
	}
	if at > 0 && t.route.s.clock() < at {
		t.wakeAt(at)
		return false
	}
	return true
}

// heldByTenants counts the ready keys of the tenants that may not start a call now.
func (rt *Route) heldByTenants() (keys int) {
	for _, t := range rt.tenants {
		if !t.inTurn[fresh] {
			keys += len(t.lanes[fresh].queue)
		}
	}
	return keys
}

// gatherForTenant returns a call of the next tenant in a lane that can start one.
func (rt *Route) gatherForTenant(kind laneKind) *Call {
	for l := &rt.lanes[kind]; len(l.tenants) > 0; {
		t := l.tenants[0]
		l.tenants[0], l.tenants, t.inTurn[kind] = nil, l.tenants[1:], false
		if !t.mayStart() {
			continue
		}
		call := rt.gatherIn(&t.lanes[kind], kind, t)
		t.requestParked()
		if call != nil {
			t.offer()
			return call
		}
		if t.lanes[kind].forming != nil {
			t.wakeAt(t.lanes[kind].due)
		}
	}
	return nil
}

func (t *tenant) started(call *Call) {
	rt, now := t.route, t.route.s.clock()
	t.running++
	if interval := rt.TenantLimits.Interval; interval > 0 && t != rt.noTenant {
		// A call that starts a moment late does not put the next one off.
		const slack = 5 * time.Millisecond
		t.notBefore = max(t.notBefore, now-min(slack, interval/2)) + interval
	}
	call.tenantSuccesses = t.health.successes
	if t.health.state == down {
		call.Outage = true
		t.health.spaceProbes(rt)
	}
}

func (t *tenant) ended() {
	t.running--
	t.offer()
	t.forgetIfUnused()
}

// enqueue makes a chain ready, or parks it if the tenant has more than it can use.
func (t *tenant) enqueue(c *chain, kind laneKind) {
	p, queued := c.part, len(t.lanes[fresh].queue)
	crowds := len(t.parked) > 0 || queued >= longQueue && p.holding() >= p.allowance()/4
	if kind == fresh && crowds && !c.head.swept && p.canPark() {
		t.keyBytes = c.head.size()
		p.parkAfter(c, nil)
		c.state, t.parked = inLog, append(t.parked, c)
		t.requestParked()
		return
	}
	l := &t.lanes[kind]
	if !l.hasWork() && t.route.MaxWait > 0 {
		l.due = t.route.s.after(t.route.MaxWait) // from now, or its batch would need two turns
	}
	l.queue = append(l.queue, c)
	t.offer()
}

// requestParked has a sweep bring the tenant's next keys before it runs out. It keeps two
// portions on their way. A portion ends with an eighth of any one partition's reserve, so
// that each fetch serves many keys, however many partitions they are spread over.
func (t *tenant) requestParked() {
	for len(t.parked) > 0 && t.requested+len(t.lanes[fresh].queue) <= t.portion {
		most := int(max(1, t.route.s.reserve()/8/t.keyBytes))
		asked := map[*Partition]int{}
		for t.portion = 0; len(t.parked) > 0 && asked[t.parked[0].part] < most; {
			if c := t.parked.pop(); !c.part.halted {
				c.requested = true
				t.requested++
				t.portion++
				asked[c.part]++
				c.part.wantSweep(c)
			}
		}
	}
}

// endRequest follows the return of a chain that its tenant had asked for.
func (c *chain) endRequest() {
	c.requested = false
	c.tenant.requested--
	if c.head == nil { // so the tenant gets no turn in which to ask for more
		c.tenant.requestParked()
	}
}

// TenantStatus is a view of a tenant at one instant.
type TenantStatus struct {
	Name        string
	Keys        int // with unfinished records
	Running     int
	Unavailable bool
}

// BusiestTenants returns up to n tenants, those with the most keys first.
func (rt *Route) BusiestTenants(n int) []TenantStatus {
	rt.s.mu.Lock()
	defer rt.s.mu.Unlock()
	var busiest []TenantStatus
	busier := func(a, b TenantStatus) int { return cmp.Or(cmp.Compare(b.Keys, a.Keys), cmp.Compare(a.Name, b.Name)) }
	for _, t := range rt.tenants {
		status := TenantStatus{t.name, t.keys, t.running, t.health.unavailable}
		if i, _ := slices.BinarySearchFunc(busiest, status, busier); i < n && t.keys > 0 {
			busiest = slices.Insert(busiest, i, status)
			busiest = busiest[:min(n, len(busiest))]
		}
	}
	return busiest
}
