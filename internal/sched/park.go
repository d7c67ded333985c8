package sched

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// Parking keeps a stuck or hot key from filling its partition's buffer. The
// key's chain lets go of its backlog and remembers only which stretch of the
// log it is in. Its further records are dropped as they arrive, which extends
// the stretch. When the chain runs low, a reader asks [Scheduler.NextRefill]
// what to fetch and hands it to [Partition.Refill], until the stretch is empty.

const (
	maxParked = 16 // keys in one partition
	// farBehind is how many offsets are worth not reading again after a handover.
	farBehind = 4096
)

type parking struct {
	from, last int64 // the key's records in this stretch are unfinished and not held
	handled    int64 // bytes finished since it was parked
	millis     int64 // timestamp of the last of them
}

// parkCrowders runs when a worker has found nothing to do.
func (s *Scheduler) parkCrowders() {
	s.crowded = false
	for _, rt := range s.routes {
		if rt.Ordering != ByKey {
			continue
		}
		for _, p := range rt.parts {
			// Parking starts at half the allowance, so that fetching never pauses.
			for !p.halted && !p.hasReady() && len(p.parked) < maxParked && p.holding() >= s.allowance()/2 {
				c := p.crowder()
				if c == nil {
					break
				}
				p.dropBacklog(c)
				p.reflow()
			}
		}
	}
}

// crowder returns the chain with the largest backlog, if that is at least a
// sixteenth of all the partition's.
func (p *Partition) crowder() (largest *chain) {
	var most, total int64
	for c := range p.chains.all() {
		if c.parked != nil || c.head == nil || c.kept().next == nil {
			continue
		}
		backlog := c.bytes - c.head.size()
		if total += backlog; backlog > most {
			most, largest = backlog, c
		}
	}
	// If it is running and waiting heads that fill the buffer, parking frees little.
	if most*maxParked < total || total*(segmentBytes/recordSize+1) < p.holding()/2 {
		return nil
	}
	return largest
}

// kept returns the last record that parking would keep.
func (c *chain) kept() *Record { return cmp.Or(c.taken, c.head) }

func (p *Partition) dropBacklog(c *chain) {
	kept := c.kept()
	backlog := queue{kept.next, c.tail}
	kept.next, c.tail = nil, kept
	p.park(c, backlog.head.Offset, backlog.tail.Offset)
	for backlog.head != nil {
		r := backlog.pop()
		c.count--
		c.bytes -= r.size()
		p.release(r)
	}
}

// parkInherited starts with the last owner's furthest-behind keys parked, so
// that reading for everyone else starts near the horizon.
func (p *Partition) parkInherited() {
	if p.route.Ordering != ByKey {
		return
	}
	old := p.inherited
	hashes := slices.SortedFunc(maps.Keys(old.Keys), func(a, b uint64) int { return cmp.Compare(old.Keys[a], old.Keys[b]) })
	start := old.Horizon
	if len(old.Runs) > 0 {
		start = min(start, old.Runs[0].From)
	}
	for i, hash := range hashes {
		if first := old.Keys[hash]; i >= maxParked || old.Horizon-first <= farBehind {
			start = min(start, first)
		}
	}
	if start-p.read <= farBehind {
		return
	}
	p.read = start
	for _, hash := range hashes {
		if first := old.Keys[hash]; first < start {
			p.park(p.newChain(hash), first, start-1)
		}
	}
}

func (p *Partition) park(c *chain, from, last int64) {
	s := p.route.s
	c.parked = &parking{from: from, last: last}
	p.parked, s.parked = append(p.parked, c), append(s.parked, c)
	signal(s.hungry)
}

func (p *Partition) unpark(c *chain) {
	s := p.route.s
	is := func(other *chain) bool { return other == c }
	c.parked = nil
	p.parked, s.parked = slices.DeleteFunc(p.parked, is), slices.DeleteFunc(s.parked, is)
}

// quota is what a parked chain may hold. It grows with the key's progress, so
// that stuck keys leave the reserve to keys that are catching up.
func (s *Scheduler) quota(c *chain) int64 {
	return max(2, min(s.budget/8/int64(len(s.parked)), s.budget/1024+c.parked.handled))
}

func (s *Scheduler) wantsRefill(c *chain) bool { return !c.part.halted && c.bytes < s.quota(c)/2 }

func (s *Scheduler) parkedProgress(c *chain, finished *Record) {
	c.parked.handled += finished.size()
	c.parked.millis = finished.millis
	if s.wantsRefill(c) {
		signal(s.hungry)
	}
}

// Refill names the records that a parked key needs next.
type Refill struct {
	Partition *Partition
	Topic     string
	Index     int32
	From      int64
}

// NextRefill waits until a parked key runs low. Keys take turns.
func (s *Scheduler) NextRefill(ctx context.Context) (Refill, error) {
	for ctx.Err() == nil {
		s.mu.Lock()
		if i := slices.IndexFunc(s.parked, s.wantsRefill); i >= 0 {
			c := s.parked[i]
			s.parked = append(slices.Delete(s.parked, i, i+1), c)
			defer s.mu.Unlock()
			return Refill{c.part, c.part.route.Topic, c.part.index, c.parked.from}, nil
		}
		s.mu.Unlock()
		select {
		case <-s.hungry:
		case <-ctx.Done():
		}
	}
	return Refill{}, ctx.Err()
}

// refilling is what one parked chain takes from a fetch.
type refilling struct {
	chain   *chain
	from    int64
	room    int64
	records queue
	next    int64 // the first offset that was not looked at for it
}

// Refill takes records, which are all that the log holds from offset from up to
// next, for every parked key whose stretch starts in that range. Only one
// goroutine may call it.
func (p *Partition) Refill(from, next int64, records []*kgo.Record) {
	s := p.route.s
	wanted := map[uint64]*refilling{}
	s.mu.Lock()
	for _, c := range p.parked {
		if at := c.parked.from; from <= at && at < next {
			wanted[c.id] = &refilling{chain: c, from: at, room: s.quota(c) - c.bytes, next: next}
		}
	}
	s.mu.Unlock()

	for _, src := range records {
		hash := checkpoint.Hash(src.Key)
		w := wanted[hash]
		switch {
		case w == nil || src.Offset < w.from || src.Offset >= w.next || src.Attrs.IsControl():
		case w.room <= 0:
			w.next = src.Offset
		default:
			var copied inbox
			copied.pack([]*kgo.Record{src}, hash)
			r := new(Record)
			copied.unpack(r)
			w.records.push(r)
			w.room -= r.size()
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if p.closed {
		return
	}
	for _, w := range wanted {
		c := w.chain
		idle := c.head == nil && c.call == nil
		// Records above the stretch are still to come through the inbox.
		for w.records.head != nil && w.records.head.Offset <= c.parked.last {
			r := w.records.pop()
			p.charge(recordSize + r.segment.size())
			c.add(r)
		}
		if c.parked.from = w.next; w.next > c.parked.last {
			p.unpark(c)
		}
		if idle {
			p.settle(c)
		}
	}
	s.wake()
}
