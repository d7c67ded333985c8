package sched

import (
	"slices"
	"time"
)

// Parking keeps waiting or hot keys from filling the buffer. A parked key lets go
// of its records, and remembers only which stretch of the log they are in. Its
// further records are dropped as they arrive, which extends the stretch. A sweep
// reads them back when the key can go on; see sweep.go.

const (
	// farBehind is how many offsets are worth not reading again after a handover.
	farBehind = 4096
	// slowCall is the length from which a call counts as blocking its key.
	slowCall = time.Second
	// A key is hot if it has at least this part of its partition's backlog.
	hotShare = 16
)

type parking struct {
	parked int // chains
	// holders are the chains that may have records to park. Looking only at
	// these makes parking cost no more with many keys already parked.
	holders    []*chain
	unreviewed int64 // bytes that holders have gained since they were looked at

	lastRetry time.Duration // the latest time at which a failed record is or was due
}

// canPark is false for lent records, which cannot be read again, and where one
// chain has the whole partition, so that nothing could pass it.
func (p *Partition) canPark() bool { return p.route.Ordering != ByPartition && p.pushed.Load() == 0 }

func (p *Partition) noteHolder(c *chain, gained int64) {
	p.unreviewed += gained
	if c.holder == 0 {
		p.holders = append(p.holders, c)
		c.holder = int32(len(p.holders))
	}
}

func (p *Partition) forgetHolder(c *chain) {
	if c.holder == 0 {
		return
	}
	n := len(p.holders) - 1
	last := p.holders[n]
	p.holders[c.holder-1], last.holder = last, c.holder
	p.holders[n], p.holders, c.holder = nil, p.holders[:n], 0
}

// needsRoom is true from half the allowance on, so that fetching need not pause.
func (p *Partition) needsRoom() bool {
	return len(p.holders) > 0 && !p.halted && p.holding() >= p.allowance()/2 && p.canPark()
}

// parkDelayed parks what a chain that has just begun to wait should not keep.
func (p *Partition) parkDelayed(c *chain, again, brief bool) {
	switch {
	case again && p.route.health.state != healthy && len(p.sweep.resting) > 0:
		p.parkAfter(c, nil) // so that the keys with no record in memory get their turn as probes
	case !c.holdsSwept() || brief && c.head.next != nil:
		// One short wait of a key that is catching up is not worth reading its backlog again.
	case p.holding() < p.allowance()/4 && c.state == waiting:
		p.parkAfter(c, c.head) // the reserve is for keys that can go on
		p.keepAlone(c.head)
	default:
		p.parkAfter(c, nil)
	}
	p.parkBlockedKeys()
}

// parkBlockedKeys makes room once the inbox is empty, when what is held is known
// to be waiting.
func (p *Partition) parkBlockedKeys() {
	if p.inbox.head == nil && p.needsRoom() && p.unreviewed >= p.allowance()/16 {
		p.parkBlocked(func(c *chain) bool { return c.state == ready && c.delay != notDelayed && !c.head.swept })
		p.updatePause()
	}
}

// parkBlocked parks the backlog of each key that cannot go on. As many as fit a
// quarter of the allowance keep their first record, so that trying it again needs
// no sweep. Chains for which also is true are treated as blocked too.
func (p *Partition) parkBlocked(also func(*chain) bool) {
	s, room := p.route.s, p.allowance()/4
	p.unreviewed = 0
	for _, c := range slices.Backward(p.holders) { // a key that has failed lately is the likeliest to succeed
		switch {
		case c.head == nil:
		case c.state == waiting || c.state == held || also(c):
			room -= c.head.size()
			if room >= 0 && c.state != held {
				p.parkAfter(c, c.head)
				p.keepAlone(c.head)
			} else {
				p.parkAfter(c, nil)
			}
		case c.state == afterCall || s.isSlow(c) || c.state == ready && c.tenant != nil && len(c.tenant.lanes[fresh].queue) > longQueue:
			p.parkAfter(c, c.inUse())
		}
	}
	holders := p.holders[:0]
	for _, c := range p.holders {
		c.holder = 0
		if c.head != nil {
			holders = append(holders, c)
			c.holder = int32(len(holders))
		}
	}
	clear(p.holders[len(holders):])
	p.holders = holders
}

func (s *Scheduler) isSlow(c *chain) bool {
	if c.state == writing {
		w, started := s.writing[c]
		return !started || s.now-w.started >= slowCall
	}
	return c.state == inCall && c.call.state >= running && s.now-c.call.started >= slowCall
}

// keepAlone frees the rest of a record's segment, and its place in the reserve.
func (p *Partition) keepAlone(r *Record) {
	p.leaveReserve(r)
	if len(r.segment.data) > int(r.to-r.from)+prefixSize {
		src := r.input()
		freed := r.leaveSegment()
		p.charge(r.copyAlone(&src, r.id, r.segment.fetched) - freed)
	}
}

// parkHotKeys runs when a worker has found nothing to do.
func (s *Scheduler) parkHotKeys() {
	s.crowded = false
	for _, rt := range s.routes {
		for _, p := range rt.parts {
			for !p.hasFreshWork() && p.needsRoom() {
				c := p.hottest()
				if c == nil {
					break
				}
				p.parkAfter(c, c.inUse())
				p.updatePause()
			}
		}
	}
}

// hottest returns the chain with the largest backlog, if that is hot.
func (p *Partition) hottest() (largest *chain) {
	var most, total int64
	for _, c := range p.holders {
		if c.parked || c.head == nil || c.inUse().next == nil || c.head.swept {
			continue
		}
		backlog := c.bytes - c.head.size()
		total += backlog
		if backlog > most {
			most, largest = backlog, c
		}
	}
	// If it is running and waiting records that fill the buffer, parking frees little.
	if most*hotShare < total || total*(segmentBytes/recordSize+1) < p.holding()/2 {
		return nil
	}
	return largest
}

// parkAfter parks the chain's records behind kept, or all of them if that is nil.
func (p *Partition) parkAfter(c *chain, kept *Record) {
	r, last := c.head, c.tail
	if kept == nil {
		c.tries, c.writtenAt, c.head = r.Tries, uint32(writtenAt(r.millis, r.segment)/1000), nil
	} else {
		r, kept.next = kept.next, nil
	}
	if r == nil {
		return
	}
	c.tail = kept
	p.park(c, r.Offset, last.Offset)
	for r != nil {
		next := r.next
		r.next = nil
		c.bytes -= r.size()
		p.release(r)
		r = next
	}
}

// park makes the chain's stretch of the log begin at from and reach at least to last.
func (p *Partition) park(c *chain, from, last int64) {
	p.stopFollowing(c)
	c.logFrom = from
	if c.parked {
		return
	}
	c.parked, c.logLast = true, last
	p.count(c)
	p.parked++
	if p.parked == 1 {
		p.route.s.sweeping = append(p.route.s.sweeping, p)
	}
}

// unpark follows the last record of the chain's stretch.
func (p *Partition) unpark(c *chain) {
	p.stopFollowing(c)
	c.parked = false
	p.parked--
	if s := p.route.s; p.parked == 0 {
		s.sweeping = slices.DeleteFunc(s.sweeping, func(other *Partition) bool { return other == p })
		p.sweep = sweep{at: p.sweep.at, bytes: p.sweep.bytes, reading: p.sweep.reading}
	}
}

// leaveInLog drops a new record of a parked key.
func (p *Partition) leaveInLog(c *chain, r *Record) {
	c.logLast = r.Offset
	if c.sweep == following {
		p.sweep.last = max(p.sweep.last, r.Offset)
	}
	p.release(r)
}

// parkInherited starts with the last owner's far-behind keys parked, so that
// reading for everyone else starts near the horizon.
func (p *Partition) parkInherited() {
	old := p.inherited
	start := old.Horizon
	if len(old.Runs) > 0 {
		start = min(start, old.Runs[0].From)
	}
	for _, first := range old.Keys {
		if old.Horizon-first <= farBehind {
			start = min(start, first)
		}
	}
	if p.route.Ordering != ByKey || start-p.read <= farBehind {
		return
	}
	p.read = start
	for hash, first := range old.Keys {
		if first >= start {
			continue
		}
		c := p.newChain(hash)
		p.park(c, first, start-1)
		if c.state != afterCall {
			p.place(c)
		}
	}
}
