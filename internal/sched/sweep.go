package sched

import (
	"context"
	"slices"
	"time"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// A sweep reads a partition's log back for all the parked keys that can go on.
// It moves upwards in passes. A key starts to follow a pass when that reaches its
// stretch, and is given each of its records until it has no more, has enough, or
// fails. A pass skips the parts of the log that no key follows. A key that the
// pass has already left behind waits for the next.

// sweepState is a parked chain's part in the sweep.
//
//	notWanted -> resting    its first record, which had to wait, is due
//	notWanted -> wanted     it has few records left, and none has failed
//	notWanted -> gathered   its first record, which had failed, has succeeded
//	resting   -> wanted     a pass starts, and the rest is over
//	gathered  -> wanted     a pass starts, and the gathering is over
//	wanted    -> following  the pass reaches its stretch
//	any       -> notWanted  it leaves the pass, or parks more records
type sweepState uint8

const (
	notWanted sweepState = iota
	resting
	gathered
	wanted
	following
)

const (
	// retryPace is the bytes a second that a scheduler reads back, on average, to
	// try records again of which none succeeds.
	retryPace   = 2 << 20
	longestRest = 5 * time.Minute
)

type sweep struct {
	at      int64 // the next offset to read
	end     int64 // where the pass gives way, if others wait for the next
	reading bool  // between NextSweep and Refill

	// An entry of these five counts only while its chain has the state and the offset.
	ahead, behind chainHeap // wanted, by logFrom
	followers     []*chain
	resting       []*chain
	gathering     gathering

	following int
	last      int64 // no follower's stretch goes further

	bytes     int64         // of records in the reserve
	fullSince time.Duration // when the reserve was found full; 0 if it has room

	retrying  bool  // the pass has taken the resting keys
	read      int64 // bytes, in this pass
	restUntil time.Duration

	// A pass is owed to keys that have had no try since the last success.
	owed      bool
	successes int64 // the route's, when the pass took the resting keys
}

// reserve is what a partition's sweep may have in memory.
func (s *Scheduler) reserve() int64 { return max(2, s.cfg.Budget/8/int64(max(1, len(s.sweeping)))) }

// quota is the part of the reserve that one key may have.
func (p *Partition) quota() int64 { return max(2, p.route.s.reserve()/int64(min(max(p.parked, 1), 4))) }

func (p *Partition) leaveReserve(r *Record) {
	if !r.swept {
		return
	}
	s, before := p.route.s, p.sweep.bytes
	r.swept = false
	p.sweep.bytes -= recordSize + r.segment.size()
	if half := s.reserve() / 2; before >= half && p.sweep.bytes < half {
		signal(s.sweepWanted)
	}
}

// countedKeyMoved follows a finished record of a key that has waited or been parked.
func (p *Partition) countedKeyMoved(c *chain, offset int64) {
	if c.delay == failed {
		p.gather(c, offset)
	}
	if c.delay != notDelayed {
		// What has mended one key may have mended the others.
		p.endWait(c)
		p.sweep.retrying, p.sweep.restUntil = false, 0
	}
	if c.parked && c.bytes < p.quota()/2 {
		p.wantSweep(c)
	}
}

func (p *Partition) wantSweep(c *chain) {
	w := &p.sweep
	switch {
	case c.sweep != notWanted:
	case c.delay != notDelayed && p.givenUp[c].output == nil:
		c.sweep, w.resting = resting, append(w.resting, c)
		w.owed = w.owed || !p.route.triedSinceSuccess(c)
		signal(p.route.s.sweepWanted)
	default:
		p.wantSweepNow(c)
	}
}

func (p *Partition) wantSweepNow(c *chain) {
	w := &p.sweep
	if c.sweep = wanted; c.logFrom >= w.at {
		w.ahead.push(c.logFrom, c)
	} else {
		w.behind.push(c.logFrom, c)
	}
	signal(p.route.s.sweepWanted)
}

func (p *Partition) stopFollowing(c *chain) {
	if c.sweep == following {
		p.sweep.following--
	}
	c.sweep = notWanted
}

// leavePass ends a chain's part in the pass, which has given it all its records below offset.
func (p *Partition) leavePass(c *chain, offset int64) {
	p.stopFollowing(c)
	c.logFrom = max(c.logFrom, offset)
	if c.logFrom > c.logLast {
		p.unpark(c)
	}
	if c.state == inLog {
		p.place(c)
	}
}

func (p *Partition) allLeavePass() {
	followers, at := p.sweep.followers, p.sweep.at
	p.sweep.followers = nil
	for _, c := range followers {
		if c.sweep == following {
			p.leavePass(c, at)
		}
	}
}

// NextSweep waits until a partition wants records read back, and says from
// where. Partitions take turns. The caller must then call [Partition.Refill].
func (s *Scheduler) NextSweep(ctx context.Context) (p *Partition, from int64, err error) {
	for ctx.Err() == nil {
		if p, from := s.nextSweep(); p != nil {
			return p, from, nil
		}
		select {
		case <-s.sweepWanted:
		case <-ctx.Done():
		}
	}
	return nil, 0, ctx.Err()
}

func (s *Scheduler) nextSweep() (*Partition, int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range slices.Clone(s.sweeping) { // a partition can leave the list on the way
		if p.halted || p.sweep.reading || !p.advanceSweep() || !p.roomInReserve() {
			continue
		}
		p.sweep.reading = true
		i := slices.Index(s.sweeping, p)
		s.sweeping = append(slices.Delete(s.sweeping, i, i+1), p)
		signal(s.sweepWanted) // another reader may serve the next partition
		return p, p.sweep.at
	}
	return nil, 0
}

// advanceSweep moves to the next offset that a key needs, and reports whether there is one.
func (p *Partition) advanceSweep() bool {
	s, w := p.route.s, &p.sweep
	givesWay := w.at >= w.end && (len(w.behind) > 0 || p.restIsOver() || p.gatheringIsOver())
	if w.following > 0 && !givesWay {
		return true
	}
	p.allLeavePass()
	if !givesWay && w.skipAhead() {
		return true
	}

	if w.retrying {
		seconds := float64(w.read) * float64(len(s.sweeping)) / retryPace
		w.restUntil = s.after(time.Duration(min(seconds, longestRest.Seconds()) * float64(time.Second)))
	}
	w.end, w.read, w.retrying = p.cursor(), 0, p.restIsOver()
	if w.retrying {
		w.owed, w.successes = false, p.route.health.successes
		for _, c := range w.resting {
			if c.sweep == resting {
				c.sweep, w.owed = wanted, w.owed || !p.route.triedSinceSuccess(c)
				w.ahead.push(c.logFrom, c)
			}
		}
		w.resting = nil
	}
	if p.gatheringIsOver() {
		p.endGathering()
	}
	for _, e := range w.behind {
		w.ahead.push(e.key, e.item)
	}
	w.behind = nil
	return w.skipAhead()
}

// restIsOver is false while the route is down and has other records to probe with.
func (p *Partition) restIsOver() bool {
	rt := p.route
	if p.stillGathering() {
		return false
	}
	return len(p.sweep.resting) > 0 && rt.s.clock() >= p.sweep.restUntil && (rt.health.state != down || !rt.hasRetries())
}

func isWanted(e heapEntry[*chain]) bool { return e.item.sweep == wanted && e.item.logFrom == e.key }

func (w *sweep) skipAhead() bool {
	for len(w.ahead) > 0 && !isWanted(w.ahead[0]) {
		w.ahead.pop()
	}
	if len(w.ahead) > 0 {
		w.at = w.ahead[0].key
	}
	return len(w.ahead) > 0
}

// roomInReserve makes room if keys that cannot go on have taken it.
func (p *Partition) roomInReserve() bool {
	rt, s, w := p.route, p.route.s, &p.sweep
	if w.bytes >= s.reserve()/2 && p.unreviewed >= s.reserve()/8 {
		// In an outage, retries leave the reserve only at the pace of the probes,
		// which must not hold up keys that can run.
		othersWait := p.keys > p.delayed || w.owed || w.successes != rt.health.successes
		p.parkBlocked(func(c *chain) bool { return othersWait && c.state == ready && rt.isPaced(c) })
	}
	switch {
	case w.bytes < s.reserve()/2:
		w.fullSince = 0
		return true
	case w.fullSince == 0:
		w.fullSince = s.now + 1
	case s.now-w.fullSince > 5*slowCall && p.parked > 4 && !rt.hasOldWork():
		// A few slow keys have it all, and workers are idle that others could use.
		for _, c := range p.holders {
			if c.holdsSwept() && c.bytes > p.quota()/4 {
				p.parkAfter(c, c.inUse())
			}
		}
		w.fullSince = 0
	}
	return false
}

// Refill ends a turn from NextSweep. The n records that read gives are all that
// the log holds from that turn's offset up to next.
func (p *Partition) Refill(next int64, n int, read func(i int) Input) {
	s, now := p.route.s, time.Now().UnixMilli()
	i := 0
	for more := true; more; { // in steps, so that workers get the lock in between
		s.mu.Lock()
		for to := min(n, i+addStep/4); i < to; i++ {
			if src := read(i); p.parked == 0 || !p.refill(&src, now) {
				next, n = src.Offset, i
				break
			}
		}
		more = i < n
		if !more {
			p.endRefill(next)
		}
		s.wake()
		s.mu.Unlock()
	}
}

// refill gives a record to its key, if that follows the pass. It returns false
// if the reserve is full.
func (p *Partition) refill(src *Input, now int64) bool {
	s, w := p.route.s, &p.sweep
	if w.bytes >= s.reserve() {
		return false
	}
	w.join(src.Offset)
	w.at = src.Offset + 1
	w.read += int64(len(src.Key) + len(src.Value) + len(src.Headers) + prefixSize)
	if w.following == 0 {
		return true
	}
	c := p.chains.get(p.chainID(src.Offset, checkpoint.Hash(src.Key)))
	switch {
	case src.Marker || c == nil || c.sweep != following || src.Offset < c.logFrom || p.scattered.wasDone(src.Offset, c.id):
	case src.Offset > c.logLast: // this one comes through the inbox
		p.leavePass(c, src.Offset)
	case c.head != nil && (c.state == waiting || c.state == held || c.bytes >= p.quota() || s.isSlow(c)):
		p.leavePass(c, src.Offset)
	default:
		r := s.records.get()
		bytes := recordSize + r.copyAlone(src, c.id, now)
		p.charge(bytes)
		r.swept, w.bytes = true, w.bytes+bytes
		if c.head == nil && src.Offset == c.logFrom {
			r.Tries = c.tries
		}
		c.push(r)
		c.tries, c.writtenAt, c.logFrom = Tries{}, uint32(writtenAt(src.Millis, r.segment)/1000), src.Offset+1
		p.noteHolder(c, 0)
		if c.logFrom > c.logLast {
			p.unpark(c)
		}
		if c.state == inLog {
			p.place(c)
		}
	}
	return true
}

// join makes the wanted chains follow whose stretch starts at or below offset.
func (w *sweep) join(offset int64) {
	for len(w.ahead) > 0 && w.ahead[0].key <= offset {
		if e := w.ahead.pop(); isWanted(e) {
			e.item.sweep = following
			w.following++
			w.followers = append(w.followers, e.item)
			w.last = max(w.last, e.item.logLast)
		}
	}
}

func (p *Partition) endRefill(next int64) {
	w := &p.sweep
	w.reading = false
	if next > w.at {
		w.join(next - 1)
		w.at = next
	}
	// Compaction can have removed the records at which the followers would leave.
	if w.at > w.last {
		p.allLeavePass()
	}
	signal(p.route.s.sweepWanted)
}
