package sched

import (
	"context"
	"slices"
	"time"
)

// cancelGrace is how long Drain waits for cancelled calls, so that a handler
// that honours its context does not overlap the partition's next owner.
const cancelGrace = time.Second

// oldCall is a key whose call or write has outlived its partition.
type oldCall struct {
	partition Name
	id        uint64
}

// Drain starts no more calls, and waits for the running ones and their outputs.
// When ctx ends it cancels them with ctx's cause, waits a moment longer, and
// returns how many it cancelled. Their records stay unfinished whatever they return.
func (p *Partition) Drain(ctx context.Context) (cancelled int) {
	p.halt()
	select {
	case <-p.quiet:
		return 0
	case <-ctx.Done():
	}
	cancelled = p.cancelCalls(context.Cause(ctx))
	select {
	case <-p.quiet:
	case <-time.After(cancelGrace):
	}
	return cancelled
}

func (p *Partition) halt() {
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	if p.halted {
		return
	}
	p.route.s.cutRuns()
	p.route.s.wake()
	p.halted = true
	if p.busy == 0 {
		close(p.quiet)
	}
	for c := range p.chains.all() {
		if c.call != nil && c.call.state == forming {
			c.call.leaveOut(p)
		}
	}
}

// leaveOut takes a partition's chains out of a call that is forming.
func (call *Call) leaveOut(p *Partition) {
	call.Records = slices.DeleteFunc(call.Records, func(r *Record) bool { return r.chain.part == p })
	call.chains = slices.DeleteFunc(call.chains, func(c *chain) bool {
		if c.part == p {
			c.state, c.call, c.taken = ready, nil, nil
		}
		return c.part == p
	})
}

func (p *Partition) callEnded() {
	p.busy--
	if p.busy == 0 && p.halted {
		close(p.quiet)
	}
}

func (p *Partition) cancelCalls(cause error) int {
	s := p.route.s
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := 0
	for c := range p.chains.all() {
		if call := c.call; call != nil && call.state != cancelled {
			call.state = cancelled
			calls++
			if call.cancel != nil {
				call.cancel(cause)
			}
		}
	}
	p.cancel(cause)
	return calls + p.cancelWrites()
}

// Close forgets the partition. A call that is still running moves no offset,
// and its key starts no call in a later assignment until it returns.
func (p *Partition) Close() {
	p.halt()
	p.cancelCalls(context.Canceled)
	rt, s := p.route, p.route.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.closed {
		return
	}
	p.closed = true
	p.leaveTenants()
	for c := range p.chains.all() {
		if c.state == inCall || c.state == writing {
			rt.oldCalls[oldCall{p.Name, c.id}] = true
			c.inUse().next = nil // the call must not pin the key's backlog
		}
		if c.delay != notDelayed {
			rt.waits.release(c.cause)
			delete(rt.waits.names, c)
		}
		c.head, c.tail, c.link = nil, nil, nil
	}
	if p.keys > 0 {
		s.due.remove(func(c *chain) bool { return c.part == p })
		rt.unsorted.forget(p)
		for kind := range rt.lanes {
			rt.lanes[kind].queue.forget(p)
		}
	}
	for p.keys > 0 {
		p.uncount()
	}
	packed, _ := p.inbox.measure()
	rt.seen(packed)
	p.inbox, p.ready, p.chains, p.parking, p.sweep = inbox{}, nil, table{}, parking{}, sweep{}
	s.sweeping = slices.DeleteFunc(s.sweeping, func(other *Partition) bool { return other == p })
	p.dropOutputs(len(p.kept))
	p.charge(-p.bytes)
	p.setPause(NotPaused)
	delete(rt.parts, p.Name)
	s.partitions--
	s.dropSpares()
}

// oldCallEnded lets the key of a closed partition's call go on in the present assignment.
func (p *Partition) oldCallEnded(old *chain) {
	delete(p.route.oldCalls, oldCall{p.Name, old.id})
	if present := p.route.parts[p.Name]; present != nil {
		if c := present.chains.get(old.id); c != nil && c.state == afterCall {
			present.place(c)
		}
	}
}

// leaveTenants takes the partition's chains and records away from their tenants.
func (p *Partition) leaveTenants() {
	if p.route.Tenants == nil {
		return
	}
	tenants := map[*tenant]bool{}
	for c := range p.chains.all() {
		if c.tenant != nil {
			tenants[c.tenant] = true
		}
		if c.requested {
			c.tenant.requested--
		}
		for r := c.head; r != nil; r = r.next {
			point(&r.tenant, nil)
		}
		c.setTenant(nil)
	}
	for t := range tenants {
		for kind := range t.lanes {
			t.lanes[kind].queue.forget(p)
		}
		t.parked.forget(p)
		t.requestParked()
	}
}
