package sched

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// Name names a partition.
type Name struct {
	Topic string
	Index int32
}

// Partition holds one partition's unfinished records for one assignment. It is
// open, then halted (it starts no calls), then closed; see drain.go.
type Partition struct {
	Name
	route  *Route
	ctx    context.Context
	cancel context.CancelCauseFunc
	paused atomic.Int32 // a PauseReason
	pushed atomic.Uint64

	inbox    inbox
	chains   table
	ready    chainHeap  // of the fresh lane, by offset
	ringNext *Partition // in the route's ring, while it may have fresh work
	busy     int        // chains in running calls, or writing
	quiet    chan struct{}
	halted   bool
	closed   bool

	bytes    int64    // of records
	pausedAt int64    // what it held when it became full
	keys     int      // counted chains
	delayed  int      // those of them whose first record has failed or was deferred
	kept     []Output // of finished records, until the source has stored them
	givenUp  map[*chain]givenUp
	parking
	sweep sweep

	read      int64 // one past the last offset added, or -1
	finished  int64 // one past the highest finished offset
	epoch     int32
	inherited *checkpoint.Checkpoint // written only by Open and Add, with the lock held
	scattered scattered
}

// Open takes on a partition whose first unfinished offset is from, or -1 if
// that is not known. The partition owns inherited, which may be nil, and skips
// what it says is done. Calls get ctx's values. Open returns the offset from
// which records must be added, which is above from if it has parked keys.
func (rt *Route) Open(ctx context.Context, name Name, from int64, inherited *checkpoint.Checkpoint) (*Partition, int64) {
	p := &Partition{Name: name, route: rt, read: from, finished: from, epoch: -1, quiet: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	p.chains.resize(minBuckets)
	s := rt.s
	s.mu.Lock()
	defer s.mu.Unlock()
	rt.parts[name] = p
	s.partitions++
	if inherited != nil {
		p.inherited, p.finished, p.epoch = inherited, inherited.Horizon, inherited.Epoch
		p.parkInherited()
		if rt.Exact && rt.Ordering == ByKey && len(inherited.Runs) > 0 {
			p.scattered = scattered{inherited, map[uint64]scatteredKey{}}
		}
	}
	return p, p.read
}

// addStep is how many records are copied before workers are told of them.
const addStep = 512

// Add queues the partition's next n records, which read gives in log order. One
// goroutine at a time may call it.
func (p *Partition) Add(n int, read func(i int) Input) {
	s, now := p.route.s, time.Now().UnixMilli()
	for from := 0; from < n; from += addStep {
		var copies inbox
		var src Input
		for i, to := from, min(n, from+addStep); i < to; i++ {
			src = read(i)
			var hash uint64
			if p.route.Ordering == ByKey || p.inherited != nil {
				hash = checkpoint.Hash(src.Key)
			}
			if p.inherited != nil && p.alreadyDone(&src, hash) || src.Marker {
				continue
			}
			copies.pack(&src, p.chainID(src.Offset, hash), to-i, now)
		}
		s.mu.Lock()
		p.read, p.epoch = src.Offset+1, max(p.epoch, src.Epoch)
		p.enqueue(copies)
		if p.inherited != nil && p.cursor() >= p.inherited.Horizon {
			p.inherited = nil
			p.scattered.allRead()
		}
		s.mu.Unlock()
	}
}

// Push queues a record that is only lent. It has no order with any other, not
// even with an earlier loan of itself, and cannot be read again.
func (p *Partition) Push(src Input, ticket Ticket, tries Tries) {
	var copied inbox
	copied.pack(&src, p.pushed.Add(1), 1, time.Now().UnixMilli())
	copied.head.lent = &lent{ticket, tries}
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	p.enqueue(copied)
}

func (p *Partition) chainID(offset int64, hash uint64) uint64 {
	switch p.route.Ordering {
	case ByKey:
		return hash
	case ByPartition:
		return 0
	default:
		return uint64(offset)
	}
}

func (p *Partition) alreadyDone(src *Input, hash uint64) bool {
	old := p.inherited
	if src.Offset >= old.Horizon {
		return false
	}
	rewritten := src.Epoch > old.Epoch // the log was truncated and written again since the checkpoint
	done := !rewritten && old.Done(src.Offset, hash)
	if rewritten || p.scattered.old != nil {
		p.route.s.mu.Lock()
		defer p.route.s.mu.Unlock()
	}
	if rewritten {
		old.Horizon, p.finished = src.Offset, min(p.finished, src.Offset)
	} else if p.scattered.old != nil && !src.Marker {
		p.scattered.note(src.Offset, hash, done)
	}
	return done
}

func (p *Partition) enqueue(records inbox) {
	if p.closed || records.head == nil {
		return
	}
	packed, bytes := records.measure()
	p.charge(bytes)
	p.route.unseen += packed
	p.inbox.join(records)
	p.route.offer(p)
	p.updatePause()
	p.route.s.wake()
}

// give adds the oldest fresh record that is ready to call. It returns false if
// there is none.
func (p *Partition) give(call *Call) bool {
	if p.halted {
		return false
	}
	if len(p.ready) > 0 {
		if call.extend(p.ready[0].item) {
			p.ready.pop()
		}
		return true
	}
	for p.inbox.head != nil && !p.tooManyKeys() {
		c, isNew := p.lookAtNext()
		switch {
		case isNew && !call.extend(c):
			p.place(c)
			return true
		case isNew:
			return true
		case c.call == call:
			call.extend(c)
			return true
		}
	}
	p.inboxEmptied()
	return false
}

func (p *Partition) inboxEmptied() {
	p.parkBlockedKeys()
	if p.Full() {
		p.updatePause()
	}
}

// lookAtNext moves the inbox's first record to its key's chain, and reports
// whether that is a new chain which can run.
func (p *Partition) lookAtNext() (c *chain, isNew bool) {
	r := p.route.s.records.get()
	p.inbox.unpack(r)
	p.route.seen(int64(r.to-r.from) + prefixSize)
	c = p.chains.get(r.id)
	switch {
	case c == nil:
		c = p.newChain(r.id)
		c.push(r)
		return c, c.state != afterCall
	case c.parked:
		p.leaveInLog(c, r)
	default:
		c.push(r)
		p.noteHolder(c, r.size())
	}
	return c, false
}

func (p *Partition) newChain(id uint64) *chain {
	c := p.route.s.chains.get()
	c.id, c.state = id, ready
	set(&c.part, p)
	if len(p.route.oldCalls) > 0 && p.route.oldCalls[oldCall{p.Name, id}] {
		c.state = afterCall
	}
	p.chains.insert(c)
	return c
}

// place moves on a chain that has left its state.
func (p *Partition) place(c *chain) {
	if c.requested {
		c.endRequest()
	}
	p.completeDone(c)
	switch {
	case c.head == nil && !c.parked:
		p.removeChain(c)
	case c.head == nil:
		c.state = inLog
		p.wantSweep(c)
	case (len(p.givenUp) > 0 && p.takeGivenUp(c) || c.head.output != nil) && p.ctx.Err() == nil:
		p.queueWrite(c)
	default:
		p.route.makeReady(c)
	}
}

// placeAfter is place for a chain whose call has stopped at a record with this result.
func (p *Partition) placeAfter(c *chain, result Result, now time.Duration) {
	p.completeDone(c)
	// With an output first, the result is of a record behind it.
	if result.Action == Again || p.takeGivenUp(c) || c.head.output != nil {
		p.place(c)
	} else {
		p.delay(c, result, now)
	}
}

// delay makes a chain wait as the result of its first record says.
func (p *Partition) delay(c *chain, result Result, now time.Duration) {
	s := p.route.s
	again := c.delay != notDelayed
	brief := !again && result.Action != Hold && result.Wait < slowCall
	p.noteWait(c, result)
	c.delay = failed
	if result.Action == Defer {
		c.delay = deferred
	}
	if result.Action == Hold {
		c.state = held
	} else {
		c.state = waiting
		due := now + min(result.Wait, never/2)
		s.due.push(int64(due), c)
		s.wakeAt(due)
		if c.delay == failed {
			p.lastRetry = max(p.lastRetry, due)
		}
	}
	if c.head.tenant == p.route.noTenant { // its codec may only have been away
		point(&c.head.tenant, nil)
	}
	p.count(c)
	p.noteHolder(c, c.bytes+c.head.segment.size())
	p.parkDelayed(c, again, brief)
}

// completeDone removes the finished records from the front of a chain.
func (p *Partition) completeDone(c *chain) {
	for c.head != nil && c.head.done {
		r := c.pop()
		offset := r.Offset
		p.route.done++
		p.finished = max(p.finished, offset+1)
		if r.output != nil {
			p.keepOutput(r)
		}
		p.release(r)
		if c.counted {
			p.countedKeyMoved(c, offset)
		}
		if p.Full() {
			p.updatePause()
		}
	}
}

func (p *Partition) removeChain(c *chain) {
	p.chains.remove(c)
	p.forgetHolder(c)
	c.setTenant(nil)
	if c.delay != notDelayed { // its records were deleted from the log
		p.endWait(c)
	}
	if c.counted {
		p.uncount() // and it is not reused, since a sweep's lists may still point to it
	} else {
		p.route.s.chains.put(c, maxSpares)
	}
}

// cursor returns the lowest offset that no worker has looked at.
func (p *Partition) cursor() int64 {
	if p.inbox.head != nil {
		offset, _ := p.inbox.first()
		return offset
	}
	return p.read
}

// Progress returns what is done, as of one instant, or nil if the partition
// has neither a starting offset nor a record yet. What is unfinished below the
// highest finished offset is exactly the chains.
func (p *Partition) Progress() *checkpoint.Checkpoint {
	cp, _ := p.progress()
	return cp
}

func (p *Partition) progress() (*checkpoint.Checkpoint, []Output) {
	p.route.s.mu.Lock()
	cp, keys := p.snapshot()
	outputs := p.kept
	p.route.s.mu.Unlock()
	if cp == nil {
		return nil, nil
	}
	if cp.Keys == nil && len(keys) > 0 {
		cp.Keys = make(map[uint64]int64, len(keys))
	}
	for _, key := range keys {
		cp.HoldKey(key.hash, key.first)
	}
	cp.Normalize()
	return cp, outputs
}

type heldKey struct {
	hash  uint64
	first int64
}

// snapshot returns the keys apart, since a map of them is slow to fill under the lock.
func (p *Partition) snapshot() (cp *checkpoint.Checkpoint, keys []heldKey) {
	const longChain = 7 // the length from which a key's entry is smaller than its offsets
	if p.read < 0 || p.closed {
		return nil, nil
	}
	cp = &checkpoint.Checkpoint{Horizon: p.finished, Epoch: p.epoch}
	lowest := p.cursor()
	if p.inherited != nil {
		// The inbox and what is still unread are as the last owner left them.
		cp.Inherit(p.inherited, lowest)
	}
	keys = make([]heldKey, 0, p.keys)
	byKey := p.route.Ordering == ByKey
	for c := range p.chains.all() {
		first := c.first()
		lowest = min(lowest, first)
		switch {
		case byKey && (c.parked || p.finished-first > farBehind || c.bytes >= longChain*c.head.size()):
			// The next owner can park a key that is named, and so need not read
			// everything since that key's record before it gets to new ones.
			keys = append(keys, heldKey{c.id, p.scattered.hold(cp, c.id, first)})
		case c.parked: // unordered, so it has one record
			cp.HoldOffset(int64(c.id))
		default:
			for r := c.head; r != nil && r.Offset < cp.Horizon; r = r.next {
				cp.HoldOffset(r.Offset)
			}
		}
	}
	cp.Horizon = max(cp.Horizon, lowest)
	return cp, keys
}
