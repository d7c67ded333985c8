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
	for !rt.paused && !s.closed && (rt.last != nil || len(rt.unsorted) > 0) {
		rt.emptyInboxes()
		chains, records, counts := rt.nextUnsorted()
		tenants := make([]Tenant, len(records))
		s.mu.Unlock()
		rt.Tenants(records, tenants)
		s.mu.Lock()
		for i, c := range chains {
			if !c.part.closed {
				rt.assign(c, records[:counts[i]], tenants)
				c.part.place(c)
			}
			records, tenants = records[counts[i]:], tenants[counts[i]:]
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

// nextUnsorted returns chains with their first records, and how many each has of those.
func (rt *Route) nextUnsorted() (chains []*chain, records []Input, counts []int) {
	for len(rt.unsorted) > 0 && len(records) < sortStep {
		c, before := rt.unsorted.pop(), len(records)
		for r := c.head; r != nil && len(records)-before < max(rt.MaxRecords, 32); r = r.next {
			records = append(records, r.input())
		}
		chains, counts = append(chains, c), append(counts, len(records)-before)
	}
	return chains, records, counts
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
