package sched

import (
	"encoding/binary"
	"runtime"
	"slices"
	"unsafe"

	"github.com/keyweir/keyweir/internal/packed"
)

// Fetched records are copied into segments, because one record of a fetch would
// pin the whole response. A segment holds no pointers to its records, so a deep
// backlog costs the garbage collector nothing and is read in memory order. It is
// counted whole while any of its records is held, and is small so that a record
// that waits pins little.

const (
	segmentBytes = 4096
	segmentSize  = int64(unsafe.Sizeof(segment{}))
	// A packed record starts with its offset, timestamp and chain, in 8 bytes
	// each, and the lengths of its key, its value and all its data, in 4.
	prefixSize = 36
)

type segment struct {
	data    []byte
	read    int32 // how much of data has left the inbox
	held    int32 // records not yet released
	epoch   int32 // the leader epoch of all its records
	fetched int64 // Unix milliseconds
	lent    *lent // of its only record, if that was pushed
	next    *segment
}

// lent is what a pushed record starts with.
type lent struct {
	ticket Ticket
	tries  Tries
}

func (g *segment) size() int64 { return segmentSize + int64(cap(g.data)) }

// inbox is a list of packed records, first in, first out.
type inbox struct {
	head, tail *segment
}

// pack copies a record to the end of the inbox. A new segment gets room for the
// number of records that are still to come, this one included.
func (in *inbox) pack(src *Input, id uint64, toCome int, now int64) {
	n := prefixSize + len(src.Key) + len(src.Value) + len(src.Headers)
	g := in.tail
	if g == nil || len(g.data)+n > cap(g.data) || g.epoch != src.Epoch {
		size := n
		if n <= segmentBytes/2 && toCome > 1 {
			size = min(segmentBytes, n*toCome*9/8)
		}
		g = &segment{data: slices.Grow([]byte(nil), size), epoch: src.Epoch, fetched: now} // Grow rounds up to what is really allocated
		in.join(inbox{g, g})
	}
	b := g.data[len(g.data) : len(g.data)+n]
	g.data, g.held = g.data[:len(g.data)+n], g.held+1
	binary.LittleEndian.PutUint64(b, uint64(src.Offset))
	binary.LittleEndian.PutUint64(b[8:], uint64(src.Millis))
	binary.LittleEndian.PutUint64(b[16:], id)
	binary.LittleEndian.PutUint32(b[24:], packed.Length(src.Key))
	binary.LittleEndian.PutUint32(b[28:], packed.Length(src.Value))
	binary.LittleEndian.PutUint32(b[32:], uint32(n-prefixSize))
	_ = append(append(append(b[:prefixSize], src.Key...), src.Value...), src.Headers...)
}

func (in *inbox) join(more inbox) {
	switch {
	case more.head == nil:
	case in.head == nil:
		*in = more
	default:
		in.tail.next, in.tail = more.head, more.tail
	}
}

// measure returns the unread bytes of the inbox's records, and what they will
// take once workers have looked at them.
func (in *inbox) measure() (unread, bytes int64) {
	for g := in.head; g != nil; g = g.next {
		unread += int64(len(g.data)) - int64(g.read)
		bytes += g.size() + int64(g.held)*recordSize
	}
	return unread, bytes
}

// first returns the offset and timestamp of the first record. There must be one.
func (in *inbox) first() (offset, millis int64) {
	b := in.head.data[in.head.read:]
	return int64(binary.LittleEndian.Uint64(b)), int64(binary.LittleEndian.Uint64(b[8:]))
}

// firstID returns the chain of the first record. There must be one.
func (in *inbox) firstID() uint64 { return binary.LittleEndian.Uint64(in.head.data[in.head.read+16:]) }

// unpack moves the first record into r, which is unused.
func (in *inbox) unpack(r *Record) {
	g := in.head
	b := g.data[g.read:][:prefixSize]
	r.Offset, r.millis = in.first()
	r.id = in.firstID()
	r.keyLen, r.valueLen = int32(binary.LittleEndian.Uint32(b[24:])), int32(binary.LittleEndian.Uint32(b[28:]))
	r.from = g.read + prefixSize
	r.to = r.from + int32(binary.LittleEndian.Uint32(b[32:]))
	r.segment, g.read = g, r.to
	if g.lent != nil {
		r.Ticket, r.Tries = g.lent.ticket, g.lent.tries
	}
	if int(g.read) == len(g.data) {
		in.head, g.next = g.next, nil
		if in.head == nil {
			in.tail = nil
		} else {
			in.head.preload()
		}
	}
}

// preload brings the segment into this processor's cache, since another one wrote it. Misses
// that follow each other overlap, and so cost far less than one for each record in its turn.
func (g *segment) preload() {
	const cacheLine = 64
	var sum byte
	for i := 0; i < min(len(g.data), segmentBytes); i += cacheLine {
		sum += g.data[i]
	}
	runtime.KeepAlive(sum)
}

// copyAlone gives r a copy of src in a segment of its own, and returns that segment's size.
func (r *Record) copyAlone(src *Input, id uint64, fetched int64) int64 {
	var copied inbox
	copied.pack(src, id, 1, fetched)
	copied.unpack(r)
	return r.segment.size()
}
