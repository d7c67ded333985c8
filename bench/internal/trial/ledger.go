package trial

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// The file holds 64-bit counters, a cache line apart: the ones that seldom change,
// repeats, and then each member's count. The trace follows, and then the slots.
// Ledger.java reads the same layout.
const (
	maxMembers  = 62
	line        = 8
	headerWords = (2 + maxMembers) * line
)

// The counters of the first line.
const (
	disordered = iota
	mended
	failed
	rereadBytes
	receivedBytes
)

// Layout says where a ledger is and how large.
type Layout struct {
	Path   string
	Slots  int // one for each chain, or for each record if there is no order
	Traced int // one for each record, or none
	// Stride is a power of two. Progress is counted at each record whose ID is a
	// multiple of it, so that fast contestants do not queue for one counter.
	Stride    uint32
	Unordered bool
}

// Ledger records what was handled, in a file that the contestant and the
// referee both map. It is outside the contestant's heap, and a record costs it
// one compare-and-swap.
type Ledger struct {
	Layout
	memory   []byte
	counters []atomic.Int64
	trace    []atomic.Int64  // microseconds since 1970 << 8 | member; -1 after a failed call
	slots    []atomic.Uint32 // the next Seq of each chain
}

// NewLayout returns the layout of a ledger for a trial.
func NewLayout(path string, s Spec) Layout {
	l := Layout{Path: path, Slots: s.Chains(), Stride: 1, Unordered: s.Order == Unordered}
	if l.Unordered {
		l.Slots = s.Records
	}
	if s.Trace {
		l.Traced = s.Records
	}
	if (s.Kind == Drain || s.Batch > 0) && s.Records >= 100_000 {
		l.Stride = 64
	}
	return l
}

// OpenLedger maps a ledger, creating it if need be.
func OpenLedger(layout Layout) (*Ledger, error) {
	file, err := os.OpenFile(layout.Path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	words := headerWords + layout.Traced
	size := 8*words + 4*layout.Slots
	if err := file.Truncate(int64(size)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	all := unsafe.Slice((*atomic.Int64)(unsafe.Pointer(&memory[0])), words)
	// Take the page faults now, before anything is timed.
	for at := 0; at < size; at += 4096 {
		(*atomic.Uint32)(unsafe.Pointer(&memory[at])).Add(0)
	}
	return &Ledger{
		Layout: layout, memory: memory, counters: all[:headerWords], trace: all[headerWords:],
		slots: unsafe.Slice((*atomic.Uint32)(unsafe.Pointer(&memory[8*words])), layout.Slots),
	}, nil
}

// Close unmaps the ledger.
func (l *Ledger) Close() error { return syscall.Munmap(l.memory) }

func (l *Ledger) slot(e Event) (slot *atomic.Uint32, seq uint32) {
	if l.Unordered {
		return &l.slots[e.ID], 0
	}
	return &l.slots[e.Chain], e.Seq
}

// Begin notes a fault if the record before e in its chain has not finished.
func (l *Ledger) Begin(e Event) {
	if slot, seq := l.slot(e); slot.Load() < seq {
		l.counters[disordered].Add(1)
	}
}

// Finish notes that a member has handled e.
func (l *Ledger) Finish(e Event, member int) {
	slot, seq := l.slot(e)
	if !slot.CompareAndSwap(seq, seq+1) {
		if slot.Load() > seq {
			l.counters[line].Add(1)
		} else {
			l.counters[disordered].Add(1)
		}
		return
	}
	if l.Traced > 0 {
		l.trace[e.ID].Store(time.Now().UnixMicro()<<8 | int64(member))
	}
	if e.ID&(l.Stride-1) == 0 {
		l.counters[(2+member)*line].Add(int64(l.Stride))
	}
}

// fail notes a failed call in a traced trial, and reports whether it is the record's first.
func (l *Ledger) fail(e Event) bool {
	first := l.trace[e.ID].CompareAndSwap(0, -1)
	if first && e.Marks&markCrowd != 0 {
		l.counters[failed].Add(1)
	}
	return first
}

// Failed returns how many of the crowd's records have failed in a Go contestant.
func (l *Ledger) Failed() int { return int(l.counters[failed].Load()) }

// Mend makes the crowd's keys succeed from now on.
func (l *Ledger) Mend() { l.counters[mended].Store(1) }

func (l *Ledger) isMended() bool { return l.counters[mended].Load() != 0 }

// NoteReads adds the bytes that a member says it read again, and all that it received from the brokers.
func (l *Ledger) NoteReads(reread, received int64) {
	l.counters[rereadBytes].Add(reread)
	l.counters[receivedBytes].Add(received)
}

// Reads returns the sums of NoteReads.
func (l *Ledger) Reads() (reread, received int64) {
	return l.counters[rereadBytes].Load(), l.counters[receivedBytes].Load()
}

// Disordered returns how often a record ran ahead of an earlier one of its chain.
func (l *Ledger) Disordered() int { return int(l.counters[disordered].Load()) }

// Repeats returns how often a finished record was handled again.
func (l *Ledger) Repeats() int { return int(l.counters[line].Load()) }

// ProgressOf returns how many records a member has finished, in steps of the stride.
func (l *Ledger) ProgressOf(member int) int { return int(l.counters[(2+member)*line].Load()) }

// Progress is the sum of ProgressOf.
func (l *Ledger) Progress() (n int) {
	for member := range maxMembers {
		n += l.ProgressOf(member)
	}
	return n
}

// Count returns exactly how many records have finished. It reads every slot.
func (l *Ledger) Count() (n int) {
	for i := range l.slots {
		n += int(l.slots[i].Load())
	}
	return n
}

// Finished reports whether e has been handled.
func (l *Ledger) Finished(e Event) bool {
	slot, seq := l.slot(e)
	return slot.Load() > seq
}

// When returns when and by whom a record was first finished, in a traced trial.
func (l *Ledger) When(id int) (at time.Time, member int, ok bool) {
	entry := l.trace[id].Load()
	return time.UnixMicro(entry >> 8), int(entry & 0xff), entry > 0
}
