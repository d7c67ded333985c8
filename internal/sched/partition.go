package sched

import (
	"container/heap"
	"context"
	"sync/atomic"
	"time"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// cancelGrace is how long Drain waits for cancelled calls, so that a handler
// that honours its context does not overlap the partition's next owner.
const cancelGrace = time.Second

// Partition holds one partition's unfinished records for one assignment.
type Partition struct {
	route  *Route
	index  int32
	ctx    context.Context
	cancel context.CancelCauseFunc
	full   atomic.Bool
	pushed uint64 // guarded by Scheduler.feedMu

	inbox    inbox
	chains   table
	ready    oldest
	parked   []*chain
	ringNext *Partition
	running  int           // chains in running calls
	quiet    chan struct{} // closed once it is halted and nothing runs
	halted   bool
	closed   bool
	bytes    int64
	fullAt   int64 // what it held when it became full

	read      int64 // one past the last offset added, or -1
	finished  int64 // one past the highest finished offset
	epoch     int32
	inherited *checkpoint.Checkpoint // written with both of the scheduler's locks held
}

// Open takes on a partition whose first unfinished offset is from, or -1 if
// that is not known. The partition owns inherited, which may be nil, and skips
// what it says is done. Calls get ctx's values. Open returns the offset from
// which records must be added, which is above from if it has parked keys.
func (rt *Route) Open(ctx context.Context, index int32, from int64, inherited *checkpoint.Checkpoint) (*Partition, int64) {
	p := &Partition{route: rt, index: index, read: from, finished: from, epoch: -1, quiet: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	p.chains.resize(minBuckets)
	s := rt.s
	s.mu.Lock()
	defer s.mu.Unlock()
	rt.parts[index] = p
	s.partitions++
	if inherited != nil {
		p.inherited, p.finished, p.epoch = inherited, inherited.Horizon, inherited.Epoch
		p.parkInherited()
	}
	return p, p.read
}

// give adds the oldest ready record to call. It returns false if there is none.
func (p *Partition) give(call *Call) bool {
	if p.halted {
		return false
	}
	if len(p.ready) > 0 {
		if c := p.ready[0]; call.extend(c) {
			heap.Pop(&p.ready)
		}
		return true
	}
	for p.inbox.head != nil {
		r := p.route.s.records.get()
		p.inbox.unpack(r)
		p.route.seen(int64(r.to-r.from) + prefixSize)
		c := p.chains.get(r.id)
		if c == nil {
			c = p.newChain(r.id)
		} else if c.parked != nil {
			c.parked.last = r.Offset
			p.release(r)
			continue
		}
		c.add(r)
		if c.call == call {
			call.extend(c)
			return true
		}
		if c.call == nil && !c.haunted {
			if !call.extend(c) {
				heap.Push(&p.ready, c)
			}
			return true
		}
	}
	if p.full.Load() {
		p.reflow()
	}
	return false
}

func (p *Partition) newChain(id uint64) *chain {
	c := p.route.s.chains.get()
	c.id, c.haunted = id, false
	set(&c.part, p)
	if len(p.route.ghosts) > 0 {
		_, c.haunted = p.route.ghosts[ghost{p.index, id}]
	}
	p.chains.insert(c)
	return c
}

// settle puts a chain that no call holds where it belongs.
func (p *Partition) settle(c *chain) {
	switch {
	case c.haunted && (c.head != nil || c.parked != nil):
	case c.head != nil:
		heap.Push(&p.ready, c)
		p.route.offer(p)
	case c.parked == nil:
		p.chains.remove(c)
		p.route.s.chains.put(c, maxSpares)
	}
}

// complete removes a chain's head, which is done.
func (p *Partition) complete(c *chain) {
	r := c.pop()
	if c.taken == r {
		c.taken = nil
	}
	p.route.done++
	c.count--
	c.bytes -= r.size()
	p.finished = max(p.finished, r.Offset+1)
	if c.parked != nil {
		p.route.s.parkedProgress(c, r)
	}
	p.release(r)
	if p.full.Load() {
		p.reflow()
	}
}

func (p *Partition) callEnded(c *chain) {
	if p.running--; p.running == 0 && p.halted {
		close(p.quiet)
	}
	if !p.closed {
		return
	}
	delete(p.route.ghosts, ghost{p.index, c.id})
	if heir := p.route.parts[p.index]; heir != nil {
		if waiting := heir.chains.get(c.id); waiting != nil && waiting.haunted {
			waiting.haunted = false
			heir.settle(waiting)
		}
	}
}

// Drain starts no more calls and waits for the running ones. When ctx ends it
// cancels them with ctx's cause, waits a moment longer, and returns how many it
// cancelled. Their records stay unfinished whatever they return.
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
	p.halted = true
	if p.running == 0 {
		close(p.quiet)
	}
	for c := range p.chains.all() {
		if c.call != nil && !c.call.running {
			c.call.dropHalted()
		}
	}
}

func (p *Partition) cancelCalls(cause error) (cancelled int) {
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	for c := range p.chains.all() {
		if call := c.call; call != nil && !call.cancelled {
			call.cancelled = true
			cancelled++
			if call.cancel != nil {
				call.cancel(cause)
			}
		}
	}
	p.cancel(cause)
	return cancelled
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
	for len(p.parked) > 0 {
		p.unpark(p.parked[0])
	}
	for c := range p.chains.all() {
		if c.call != nil {
			rt.ghosts[ghost{p.index, c.id}] = struct{}{}
			c.taken.next = nil // the call must not pin the key's backlog
		}
		c.queue, c.link = queue{}, nil
	}
	for g := p.inbox.head; g != nil; g = g.next {
		rt.seen(int64(len(g.data)) - int64(g.read))
	}
	p.inbox, p.ready, p.chains = inbox{}, nil, table{}
	p.charge(-p.bytes)
	delete(rt.parts, p.index)
	s.partitions--
	s.dropSpares()
	s.reflow()
}
