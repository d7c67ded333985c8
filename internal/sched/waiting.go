package sched

import (
	"bytes"
	"cmp"
	"slices"
	"time"
)

// What an operator may ask about a waiting key must not make it cost more. So keys
// with the same error share one copy of it, and only so many keep a copy of their
// key for when their record is parked.

const (
	mostCauses = 2000
	mostNames  = 2000
	longName   = 1 << 10
)

// waits is what a route remembers of why its keys wait.
type waits struct {
	causes []cause // by chain.cause; the first stands for those that there was no room for
	byText map[string]uint16
	free   []uint16
	names  map[*chain][]byte
}

type cause struct {
	text string
	err  error
	keys int
}

func newWaits() waits {
	return waits{causes: make([]cause, 1), byText: map[string]uint16{}, names: map[*chain][]byte{}}
}

// noteWait follows each result that makes a chain wait, before its delay is set.
func (p *Partition) noteWait(c *chain, result Result) {
	w := &p.route.waits
	if c.delay == notDelayed {
		p.delayed++
		c.since = uint32(p.route.s.now / tick)
		if key := c.head.Key(); len(w.names) < mostNames && len(key) <= longName {
			w.names[c] = bytes.Clone(key)
		}
	} else {
		w.release(c.cause)
	}
	c.cause = w.hold(result.Cause, result.Err)
}

// endWait follows the end of the record that made the chain wait.
func (p *Partition) endWait(c *chain) {
	w := &p.route.waits
	p.delayed--
	c.delay = notDelayed
	w.release(c.cause)
	delete(w.names, c)
	delete(p.givenUp, c)
}

func (w *waits) hold(text string, err error) uint16 {
	id, known := w.byText[text]
	switch last := len(w.free) - 1; {
	case known:
	case last >= 0:
		id, w.free = w.free[last], w.free[:last]
	case len(w.causes) <= mostCauses:
		id, w.causes = uint16(len(w.causes)), append(w.causes, cause{})
	}
	if id > 0 {
		w.byText[text], w.causes[id].text, w.causes[id].err = id, text, err
	}
	w.causes[id].keys++
	return id
}

func (w *waits) release(id uint16) {
	w.causes[id].keys--
	if id > 0 && w.causes[id].keys == 0 {
		delete(w.byText, w.causes[id].text)
		w.causes[id], w.free = cause{}, append(w.free, id)
	}
}

// Cause is a reason for which keys wait.
type Cause struct {
	Err  error // nil for those that there was no room to keep
	Keys int
}

// Causes returns why the route's keys wait.
func (rt *Route) Causes() (causes []Cause) {
	rt.s.mu.Lock()
	defer rt.s.mu.Unlock()
	for _, c := range rt.waits.causes {
		if c.keys > 0 {
			causes = append(causes, Cause{c.err, c.keys})
		}
	}
	return causes
}

// Waiter is a record that holds up its key.
type Waiter struct {
	Name
	Offset      int64
	Key         []byte // nil if it is not in memory
	Tries       Tries
	Err         error
	Since, Next time.Time // Next is zero if no try is planned
}

// Waiters returns up to n of them, those that have waited longest first.
func (s *Scheduler) Waiters(n int) []Waiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	var oldest chainHeap // with the newest of them on top
	for _, rt := range s.routes {
		for _, p := range rt.parts {
			p.collectWaiting(&oldest, n)
		}
	}
	due := make(map[*chain]time.Duration, len(oldest))
	for _, e := range oldest {
		due[e.item] = s.clock()
	}
	for _, e := range s.due {
		if len(oldest) > 0 && e.item.age() < oldest[0].key {
			continue
		}
		if _, listed := due[e.item]; listed {
			due[e.item] = time.Duration(e.key)
		}
	}
	waiters := make([]Waiter, len(oldest))
	for i := len(waiters) - 1; i >= 0; i-- {
		c := oldest.pop().item
		waits := &c.part.route.waits
		w := Waiter{
			Name: c.part.Name, Offset: c.waitingAt(), Key: waits.names[c], Tries: c.tries, Err: waits.causes[c.cause].err,
			Since: s.began.Add(time.Duration(c.since) * tick),
		}
		if c.head != nil {
			w.Key, w.Tries = c.head.Key(), c.head.Tries
		}
		if w.Key = bytes.Clone(w.Key); c.state != held {
			w.Next = s.began.Add(due[c])
		}
		waiters[i] = w
	}
	return waiters
}

func (p *Partition) collectWaiting(oldest *chainHeap, n int) {
	if p.delayed == 0 || n <= 0 {
		return
	}
	for c := range p.chains.all() {
		if c.delay == notDelayed || len(*oldest) == n && c.age() <= (*oldest)[0].key {
			continue
		}
		if oldest.push(c.age(), c); len(*oldest) > n {
			oldest.pop()
		}
	}
}

// age is higher for a chain that has waited longer or, within a tick, has a lower offset.
func (c *chain) age() int64 { return -(int64(c.since)<<30 | c.waitingAt()&(1<<30-1)) }

// waitingAt returns the offset of a delayed chain's first record.
func (c *chain) waitingAt() int64 {
	if c.head != nil {
		return c.head.Offset
	}
	return c.logFrom
}

// findWaiting returns nil unless the record at offset makes its key wait.
func (p *Partition) findWaiting(offset int64) *chain {
	for c := range p.chains.all() {
		if c.delay != notDelayed && c.waitingAt() == offset && !p.halted {
			return c
		}
	}
	return nil
}

// givenUp is the output that takes the place of a record's next call.
type givenUp struct {
	offset int64
	output Output
}

// GiveUp ends the calls for a waiting record, which is done once the output that
// instead returns has been written. A call that is running ends first. GiveUp
// returns a function that tells how that stands, or nil if no such record waits.
func (p *Partition) GiveUp(offset int64, instead func(cause error) Output) (state func() (done, gone bool)) {
	s := p.route.s
	s.mu.Lock()
	defer s.mu.Unlock()
	c := p.findWaiting(offset)
	if c == nil {
		return nil
	}
	if p.givenUp == nil {
		p.givenUp = map[*chain]givenUp{}
	}
	p.givenUp[c] = givenUp{offset, instead(p.route.waits.causes[c.cause].err)}
	p.hurry(c)
	return func() (done, gone bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		_, pending := p.givenUp[c]
		return !pending, pending && p.closed
	}
}

// takeGivenUp gives the chain's first record its output, if it was given up, and reports whether it was.
func (p *Partition) takeGivenUp(c *chain) bool {
	g, ok := p.givenUp[c]
	if !ok || g.offset != c.head.Offset || c.head.output == g.output {
		return false
	}
	p.setOutput(c.head, g.output)
	return true
}

// RetryNow ends the wait of the record at offset, and reports whether one waits there.
func (p *Partition) RetryNow(offset int64) bool {
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	c := p.findWaiting(offset)
	if c != nil {
		p.route.forgetOutage()
		p.hurry(c)
	}
	return c != nil
}

// hurry takes one chain out of whatever makes it wait, and places it again.
func (p *Partition) hurry(c *chain) {
	rt, s := p.route, p.route.s
	switch c.state {
	case waiting:
		s.due.remove(func(other *chain) bool { return other == c })
	case ready:
		lanes := &rt.lanes
		if c.tenant != nil {
			lanes = &c.tenant.lanes
		}
		for kind := range lanes {
			lanes[kind].queue = slices.DeleteFunc(lanes[kind].queue, func(other *chain) bool { return other == c })
		}
	case held, inLog:
	default:
		return
	}
	p.place(c)
	if c.sweep == resting {
		p.wantSweepNow(c)
	}
	s.wake()
}

// RetryAll ends the wait of every record that has failed, and any outage.
func (s *Scheduler) RetryAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due.remove(func(c *chain) bool { return c.delay == failed })
	for _, rt := range s.routes {
		rt.forgetOutage()
		for _, p := range rt.parts {
			if p.halted {
				continue
			}
			// In offset order, since a table's order would shuffle them.
			var failures []*chain
			for c := range p.chains.all() {
				if c.delay == failed && (c.state == waiting || c.state == held) {
					failures = append(failures, c)
				}
			}
			slices.SortFunc(failures, func(a, b *chain) int { return cmp.Compare(a.waitingAt(), b.waitingAt()) })
			for _, c := range failures {
				p.place(c)
			}
			p.sweep.retrying, p.sweep.restUntil = false, 0
		}
	}
	signal(s.sweepWanted)
	s.wake()
}

// forgetOutage takes an operator's word that the dependency is back.
func (rt *Route) forgetOutage() {
	rt.health.succeeded()
	rt.notBefore = 0
	rt.releaseProbes()
	for _, t := range rt.tenants {
		if t.health.state != healthy {
			t.health.succeeded()
			t.notBefore = 0
			t.offer()
		}
	}
}
