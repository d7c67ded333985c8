package sched

import (
	"encoding/binary"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Fetched records are copied into segments, because one record of a fetch would
// pin the whole response. A segment holds no pointers to its records, so a deep
// backlog costs the garbage collector nothing and is read in memory order. It is
// counted whole while any of its records is held, and is small so that a record
// that waits long pins little.

const (
	segmentBytes = 4096
	// A packed record starts with its offset, timestamp and chain, in 8 bytes
	// each, and the lengths of its key, its value and all its data, in 4.
	prefixSize = 36
)

type segment struct {
	data  []byte
	read  int32 // how much of data has left the inbox
	held  int32 // records not yet released
	state any   // of its only record
	next  *segment
}

func (g *segment) size() int64 { return int64(unsafe.Sizeof(segment{})) + int64(cap(g.data)) }

// inbox is a list of packed records, first in, first out.
type inbox struct {
	head, tail *segment
}

// packedSize is how many bytes src takes in a segment.
func packedSize(src *kgo.Record) int {
	n := prefixSize + len(src.Key) + len(src.Value)
	if len(src.Headers) > 0 {
		n += 4
		for _, h := range src.Headers {
			n += 8 + len(h.Key) + len(h.Value)
		}
	}
	return n
}

// pack copies the first of rest to the end of the inbox. The others only tell
// how large a new segment should be.
func (in *inbox) pack(rest []*kgo.Record, id uint64) {
	src := rest[0]
	n := packedSize(src)
	g := in.tail
	if g == nil || len(g.data)+n > cap(g.data) {
		size := n
		if n <= segmentBytes/2 {
			size = min(segmentBytes, n*len(rest)*9/8)
		}
		g = &segment{data: make([]byte, 0, size)}
		in.join(inbox{g, g})
	}
	b := g.data[len(g.data) : len(g.data)+n]
	g.data, g.held = g.data[:len(g.data)+n], g.held+1
	binary.LittleEndian.PutUint64(b, uint64(src.Offset))
	binary.LittleEndian.PutUint64(b[8:], uint64(src.Timestamp.UnixMilli()))
	binary.LittleEndian.PutUint64(b[16:], id)
	binary.LittleEndian.PutUint32(b[24:], lengthOrNull(src.Key))
	binary.LittleEndian.PutUint32(b[28:], lengthOrNull(src.Value))
	binary.LittleEndian.PutUint32(b[32:], uint32(n-prefixSize))
	b = append(append(b[:prefixSize], src.Key...), src.Value...)
	if len(src.Headers) > 0 {
		b = binary.LittleEndian.AppendUint32(b, uint32(len(src.Headers)))
	}
	for _, h := range src.Headers {
		b = binary.LittleEndian.AppendUint32(b, uint32(len(h.Key)))
		b = binary.LittleEndian.AppendUint32(b, lengthOrNull(h.Value))
		b = append(append(b, h.Key...), h.Value...)
	}
}

func lengthOrNull(b []byte) uint32 {
	if b == nil {
		return 1<<32 - 1
	}
	return uint32(len(b))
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

// bytes is what the inbox's records will take once workers have looked at them.
func (in *inbox) bytes() (bytes int64) {
	for g := in.head; g != nil; g = g.next {
		bytes += g.size() + int64(g.held)*recordSize
	}
	return bytes
}

// first returns the offset and timestamp of the first record. There must be one.
func (in *inbox) first() (offset, millis int64) {
	b := in.head.data[in.head.read:]
	return int64(binary.LittleEndian.Uint64(b)), int64(binary.LittleEndian.Uint64(b[8:]))
}

// unpack moves the first record into r, which is unused.
func (in *inbox) unpack(r *Record) {
	g := in.head
	b := g.data[g.read:][:prefixSize]
	r.Offset, r.millis = in.first()
	r.id = binary.LittleEndian.Uint64(b[16:])
	r.keyLen, r.valueLen = int32(binary.LittleEndian.Uint32(b[24:])), int32(binary.LittleEndian.Uint32(b[28:]))
	r.from = g.read + prefixSize
	r.to = r.from + int32(binary.LittleEndian.Uint32(b[32:]))
	if r.segment, g.read = g, r.to; g.state != nil {
		r.State = g.state
	}
	if int(g.read) == len(g.data) {
		if in.head, g.next = g.next, nil; in.head == nil {
			in.tail = nil
		}
	}
}
