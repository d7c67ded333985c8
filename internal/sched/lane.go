package sched

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// laneKind sorts a route's ready chains by how new their work is. All but the first
// lane hold old work. While fresh work waits, they get a quarter of the route's
// calls and workers at most.
type laneKind uint8

const (
	fresh   laneKind = iota // records on their first way through
	catchUp                 // records that were deferred, or read back by a sweep
	retry                   // records that have failed
	// probes has those that have failed since the last success, while the route is failing.
	// Only they are paced. So each success gives every waiting record another try, and
	// keys that never succeed cannot pass for an outage that keeps the others waiting.
	probes
	laneKinds
)

type lane struct {
	queue   chainQueue    // a route's fresh lane uses its partitions' inboxes and heaps instead
	tenants []*tenant     // and a route with tenants has these, next in turn first
	forming *Call         // a batch that is not full yet
	due     time.Duration // when that starts, full or not
}

func (l *lane) hasWork() bool { return len(l.queue) > 0 || l.forming != nil || len(l.tenants) > 0 }

func (rt *Route) hasOldWork() bool { return rt.lanes[catchUp].hasWork() || rt.hasRetries() }

func (rt *Route) hasRetries() bool { return rt.lanes[retry].hasWork() || rt.lanes[probes].hasWork() }

func (rt *Route) hasWork() bool {
	return rt.last != nil && rt.Tenants == nil || rt.lanes[fresh].hasWork() || rt.hasOldWork()
}

// makeReady puts a chain that has a record in memory in its lane.
func (rt *Route) makeReady(c *chain) {
	c.state = ready
	kind := fresh
	switch {
	case rt.isPaced(c):
		kind = probes
	case c.delay == failed || c.head.Tries.MaxBatch > 0:
		kind = retry
	case c.delay == deferred || (c.parked || c.head.swept) && rt.Tenants == nil: // a tenant's turn is limit enough
		kind = catchUp
	}
	if kind == fresh && rt.Tenants == nil {
		c.part.ready.push(c.head.Offset, c)
		rt.offer(c.part)
		return
	}
	c.part.count(c)
	switch {
	case rt.Tenants == nil:
		rt.lanes[kind].queue = append(rt.lanes[kind].queue, c)
		rt.activate()
	case c.head.tenant == nil:
		c.state, rt.unsorted = sorting, append(rt.unsorted, c)
		rt.startSorter()
	default:
		c.setTenant(c.head.tenant)
		c.tenant.enqueue(c, kind)
	}
}

// offer puts p in the ring.
func (rt *Route) offer(p *Partition) {
	rt.activate()
	if rt.Tenants != nil {
		rt.startSorter()
	}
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

// nextCall chooses between fresh work and old.
func (rt *Route) nextCall() *Call {
	if !rt.mayStart() {
		return nil
	}
	if !rt.hasOldWork() {
		return rt.gather(fresh)
	}
	workers := min(rt.s.limit, rt.Concurrency)
	if rt.freshCalls >= 3 && rt.runningOld < max(1, workers/4) {
		if call := rt.nextOldCall(); call != nil {
			return call
		}
	}
	if call := rt.gather(fresh); call != nil {
		return call
	}
	// Old work that hangs must not keep the next fresh record waiting.
	if rt.runningOld < workers-workers/8 {
		return rt.nextOldCall()
	}
	return nil
}

// nextOldCall gives the lanes of old work turns.
func (rt *Route) nextOldCall() *Call {
	kinds := [...]laneKind{probes, retry, catchUp}
	if rt.lastOld != catchUp {
		kinds = [...]laneKind{catchUp, probes, retry}
	}
	for _, kind := range kinds {
		if !rt.lanes[kind].hasWork() || kind == probes && rt.health.state == failing && !rt.probeIsDue() {
			continue
		}
		if call := rt.gather(kind); call != nil {
			return call
		}
	}
	return nil
}

// gather fills a call from a lane, and returns it if it is full or has waited
// long enough.
func (rt *Route) gather(kind laneKind) *Call {
	if rt.Tenants != nil {
		return rt.gatherForTenant(kind)
	}
	return rt.gatherIn(&rt.lanes[kind], kind, nil)
}

func (rt *Route) gatherIn(l *lane, kind laneKind, t *tenant) *Call {
	s := rt.s
	call, isNew := l.forming, l.forming == nil
	switch {
	case !isNew:
		l.forming = nil
	case s.alone || kind == probes:
		// A probe has one record, since any batch might hold a bad one.
		call = s.newCall(rt, t, kind, 1)
	default:
		call = s.newCall(rt, t, kind, rt.MaxRecords)
	}
	if kind == probes {
		l.queue.drawProbe(rt.health.probes)
	}
	if kind == fresh && t == nil {
		rt.fillFromPartitions(call)
	} else {
		l.fill(call)
	}
	switch {
	case len(call.Records) == 0:
		s.freeCall(call)
		return nil
	case call.retryBatch:
		slices.SortStableFunc(call.Records, func(a, b *Record) int { return cmp.Compare(a.Offset, b.Offset) })
		return call
	case call.state == full:
		return call
	case isNew && t == nil:
		l.due = s.after(rt.MaxWait)
	}
	if s.clock() >= l.due {
		return call
	}
	l.forming = call
	s.wakeAt(l.due)
	return nil
}

// fillFromPartitions takes one record from each partition in turn.
func (rt *Route) fillFromPartitions(call *Call) {
	for call.state == forming && rt.last != nil {
		p := rt.last.ringNext
		if p.give(call) {
			set(&rt.last, p)
		} else {
			rt.leaveRing(p)
		}
	}
}

// leaveRing removes p, whose turn it is.
func (rt *Route) leaveRing(p *Partition) {
	rt.last.ringNext, p.ringNext = p.ringNext, nil
	if p == rt.last {
		rt.last = nil
	}
}

// drawProbe brings the next probe to the front. In strict turns, an outage would not
// end until each of a crowd of keys that never succeed had been a probe. So two
// probes of three are a random record, and the latest of a random sample.
func (q chainQueue) drawProbe(probes int32) {
	if len(q) <= OutageEvidence || probes%3 == 1 {
		return
	}
	best := rand.IntN(len(q))
	if probes%3 == 0 {
		for range min(len(q), 1<<rand.IntN(11)) {
			if i := rand.IntN(len(q)); q[i].head != nil && (q[best].head == nil || q[i].head.isLaterThan(q[best].head)) {
				best = i
			}
		}
	}
	drawn := q[best]
	copy(q[1:], q[:best])
	q[0] = drawn
}

func (r *Record) isLaterThan(other *Record) bool {
	return cmp.Or(cmp.Compare(r.millis, other.millis), cmp.Compare(r.Offset, other.Offset)) > 0
}

// releaseProbes follows a success, and moves the chains of that lane on.
func (rt *Route) releaseProbes() {
	l := &rt.lanes[probes]
	queue := l.queue
	for _, t := range l.tenants {
		queue = append(queue, t.lanes[probes].queue...)
		t.lanes[probes].queue, t.inTurn[probes] = nil, false
	}
	l.queue, l.tenants = nil, nil
	for _, c := range queue {
		if !c.part.halted {
			c.part.place(c)
		}
	}
}

func (l *lane) fill(call *Call) {
	for call.state == forming && len(l.queue) > 0 {
		switch c := l.queue[0]; {
		case c.part.halted:
			l.queue.pop()
		case c.head == nil || c.head.tenant != call.tenant:
			c.part.place(l.queue.pop())
		case call.extend(c):
			l.queue.pop()
		}
	}
}

// extend adds as many of c's next records as fit, and reports whether any did.
// If none did, the call is full.
func (call *Call) extend(c *chain) bool {
	r, before := c.head, len(call.Records)
	if c.call == call {
		r = c.taken.next
	}
	for ; r != nil && call.state == forming; r = r.next {
		if !call.takes(r) {
			if r == c.head {
				call.state = full
			}
			break
		}
		if c.call != call {
			c.state, c.call = inCall, call
			call.chains = append(call.chains, c)
		}
		c.taken = r
		call.Records = append(call.Records, r)
		if len(call.Records) >= call.maxRecords || call.bytes >= call.route.MaxBytes {
			call.state = full
		}
	}
	return len(call.Records) > before
}

// takes reports whether r may join the call, and if so counts it in.
func (call *Call) takes(r *Record) bool {
	size, limit := int(r.to-r.from), int(r.Tries.MaxBatch)
	switch {
	case r.tenant != call.tenant:
		return false
	case len(call.Records) == 0:
		call.retryBatch = limit > 0
	case call.bytes+size > call.route.MaxBytes:
		call.state = full
		return false
	case call.retryBatch != (limit > 0), limit > 0 && len(call.Records) >= limit:
		return false
	}
	if limit > 0 {
		call.maxRecords = min(call.maxRecords, limit)
	}
	call.bytes += size
	return true
}
