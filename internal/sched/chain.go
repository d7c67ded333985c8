package sched

import (
	"cmp"
	"unsafe"
)

// chainState says where a chain is. [Partition.place] moves a chain on when it
// leaves a state, and removes it when it has no unfinished record.
//
//	inCall    -> waiting (Retry, Defer), held (Hold), or placed
//	writing   -> waiting (Retry), or placed
//	waiting   -> placed, at its time
//	ready     -> inCall; placed, if its records were parked meanwhile
//	sorting   -> placed, when its first record's tenant is known
//	inLog     -> placed, when a sweep has brought a record
//	afterCall -> placed, when the old call returns
//	placed    =  afterCall, inLog, writing, sorting or ready, whichever applies first
type chainState uint8

const (
	inCall    chainState = iota // in a call that is forming or running
	ready                       // in a lane, until a worker is free
	waiting                     // in the heap of due times
	writing                     // its first record's output is queued or being written
	sorting                     // its first record's tenant is being looked up
	inLog                       // all its records are parked
	held                        // its first record cannot succeed and has nowhere to go
	afterCall                   // a call from an earlier assignment still runs for its key
)

// delay is why a chain's first record did not finish when it last ran.
type delay uint8

const (
	notDelayed delay = iota
	deferred
	failed
)

// chain is one key's unfinished records that workers have looked at: some in
// memory and, if it is parked, the later ones in the log.
type chain struct {
	head, tail *Record
	bytes      int64
	id         uint64
	part       *Partition
	tenant     *tenant // of its first record, or of the last that had one
	link       *chain  // in a table bucket

	call  *Call   // while it is inCall
	taken *Record // its last record in that call

	// The key's records from logFrom to logLast are unfinished and not in memory.
	logFrom, logLast int64
	// These are of its first record, while that is parked.
	tries     Tries
	writtenAt uint32 // Unix seconds

	since     uint32 // the tick at which its first record was first delayed
	successes uint32 // the route's, when its last try started
	holder    int32  // 1 plus its index in Partition.holders, or 0
	cause     uint16 // of its delay; see waits
	state     chainState
	delay     delay
	sweep     sweepState
	parked    bool
	requested bool // see tenant.requested
	counted   bool // against the budget, as it is from its first wait or parking on
}

// keyCost is what a counted chain takes, with its places in a table and a heap.
const keyCost = int64(unsafe.Sizeof(chain{})) + 36

func (c *chain) push(r *Record) {
	set(&r.chain, c)
	if c.head == nil {
		c.head = r
	} else {
		c.tail.next = r
	}
	c.tail = r
	c.bytes += r.size()
}

func (c *chain) pop() *Record {
	r := c.head
	c.head = r.next
	if c.head == nil {
		c.tail = nil
	} else {
		r.next = nil
	}
	c.bytes -= r.size()
	return r
}

// first returns the offset from which the key's records are unfinished.
func (c *chain) first() int64 {
	switch {
	case c.head != nil:
		return c.head.Offset
	case c.sweep == following:
		return max(c.logFrom, min(c.part.sweep.at, c.logLast))
	}
	return c.logFrom
}

// inUse returns the last record that must stay in memory while the chain is busy.
func (c *chain) inUse() *Record { return cmp.Or(c.taken, c.head) }

// holdsSwept reports whether the chain has records in the sweep's reserve. They
// come first, or straight after a record that it kept while it waited.
func (c *chain) holdsSwept() bool {
	return c.head != nil && (c.head.swept || c.head.next != nil && c.head.next.swept)
}
