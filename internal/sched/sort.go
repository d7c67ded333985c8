package sched

import "time"

// A record's tenant comes from user code, which must run neither under the lock
// nor where it could hold up fetching. So a route with tenants has a sorter: a
// goroutine that moves the inboxes' records to their chains without waiting for a
// free worker, and finds the tenants of each chain's next records.

// sortStep is about how many records are sorted in one round of the lock.
const sortStep = 256

// Tenant is the answer for one record. Without OK the record has no tenant.
type Tenant struct {
	Name string
	OK   bool
}

// startSorter makes sure that the sorter is running.
func (rt *Route) startSorter() {
	if s := rt.s; rt.sorter == nil && !rt.paused && !s.closed {
		rt.sorter = make(chan struct{})
		go rt.sortAll()
	}
}

func (rt *Route) sortAll() {
	s := rt.s
	s.mu.Lock()
	defer s.mu.Unlock()
	var step unsorted
	for !rt.paused && !s.closed && (rt.last != nil || len(rt.unsorted) > 0) {
		rt.emptyInboxes()
		step.fill(rt)
		records, tenants := step.records, step.tenants
		s.mu.Unlock()
		rt.Tenants(records, tenants)
		s.mu.Lock()
		for i, c := range step.chains {
			n := step.counts[i]
			if !c.part.closed {
				rt.assign(c, records[:n], tenants)
				c.part.place(c)
			}
			records, tenants = records[n:], tenants[n:]
		}
		s.wake()
	}
	close(rt.sorter)
	rt.sorter = nil
}

// emptyInboxes looks at a step's worth of records, from the partitions in turn.
func (rt *Route) emptyInboxes() {
	for n := 0; n < sortStep && rt.last != nil; n++ {
		p := rt.last.ringNext
		if p.halted || p.inbox.head == nil || p.tooManyKeys() {
			rt.leaveRing(p)
			p.inboxEmptied()
			continue
		}
		rt.last = p
		if c, isNew := p.lookAtNext(); isNew {
			p.place(c)
		}
	}
}

// unsorted is the work of one step: chains with their first records.
type unsorted struct {
	chains  []*chain
	counts  []int // how many of the records each chain has
	records []Input
	tenants []Tenant // room for each record's
}

// fill takes the route's next chains, and reuses the last step's memory for them.
func (u *unsorted) fill(rt *Route) {
	clear(u.records) // or they could pin their bytes
	u.chains, u.counts, u.records, u.tenants = u.chains[:0], u.counts[:0], u.records[:0], u.tenants[:0]
	for len(rt.unsorted) > 0 && len(u.records) < sortStep {
		c, n := rt.unsorted.pop(), 0
		for r := c.head; r != nil && n < max(rt.MaxRecords, 32); r, n = r.next, n+1 {
			u.records, u.tenants = append(u.records, r.input()), append(u.tenants, Tenant{})
		}
		u.chains, u.counts = append(u.chains, c), append(u.counts, n)
	}
}

// assign gives a chain's records their tenants. It may have parked some meanwhile.
func (rt *Route) assign(c *chain, records []Input, tenants []Tenant) {
	previous, r := c.tenant, c.head
	for i := 0; r != nil && i < len(records) && r.Offset == records[i].Offset; i, r = i+1, r.next {
		t := rt.noTenant
		switch {
		case tenants[i].OK:
			t = rt.tenantNamed(tenants[i].Name)
		case r.Value() == nil && previous != nil: // a tombstone stays in its key's place
			t = previous
		}
		point(&r.tenant, t)
		previous = t
	}
}

// awaitSorters gives up on user code that hangs.
func awaitSorters(sorters []chan struct{}) {
	late := time.After(cancelGrace)
	for _, done := range sorters {
		select {
		case <-done:
		case <-late:
			return
		}
	}
}
