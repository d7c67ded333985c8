package sched

import (
	"encoding/binary"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Record is a record that a worker has looked at. It is reused once it is done,
// but its bytes and headers never are.
type Record struct {
	Offset int64
	State  any  // belongs to Route.Run, and lasts from one call to the next
	Done   bool // set by Route.Run

	keyLen   int32 // -1 for none
	valueLen int32 // -1 for a tombstone
	from, to int32 // its key, value and headers in the segment
	millis   int64
	id       uint64 // its chain's
	segment  *segment
	headers  []kgo.RecordHeader
	next     *Record
	chain    *chain
}

const recordSize = int64(unsafe.Sizeof(Record{}))

// size is what the record would take by itself.
func (r *Record) size() int64 { return recordSize + int64(r.to-r.from) }

// Key returns the record's key, or nil if it has none.
func (r *Record) Key() []byte { return field(r.segment.data, r.from, r.keyLen) }

// Value returns the record's value, or nil for a tombstone.
func (r *Record) Value() []byte { return field(r.segment.data, r.from+max(r.keyLen, 0), r.valueLen) }

func field(data []byte, from, length int32) []byte {
	if length < 0 {
		return nil
	}
	return data[from : from+length : from+length]
}

// Headers returns the record's headers.
func (r *Record) Headers() []kgo.RecordHeader {
	if at := r.from + max(r.keyLen, 0) + max(r.valueLen, 0); r.headers == nil && at < r.to {
		r.headers = unpackHeaders(r.segment.data[at:r.to])
	}
	return r.headers
}

func unpackHeaders(data []byte) []kgo.RecordHeader {
	headers := make([]kgo.RecordHeader, binary.LittleEndian.Uint32(data))
	at := int32(4)
	for i := range headers {
		nameLen, valueLen := int32(binary.LittleEndian.Uint32(data[at:])), int32(binary.LittleEndian.Uint32(data[at+4:]))
		name := field(data, at+8, nameLen)
		// No slice that is handed out covers the name, so its bytes cannot change.
		headers[i] = kgo.RecordHeader{Key: unsafe.String(unsafe.SliceData(name), len(name)), Value: field(data, at+8+nameLen, valueLen)}
		at += 8 + nameLen + max(valueLen, 0)
	}
	return headers
}

// Timestamp returns the record's timestamp.
func (r *Record) Timestamp() time.Time { return time.UnixMilli(r.millis) }

// Partition returns the record's partition.
func (r *Record) Partition() int32 { return r.chain.part.index }

// Chain identifies the records that must run in order with this one. Values
// can be compared within one call.
func (r *Record) Chain() any { return r.chain }

// RetryAfter delays the next call for this record's chain, by itself.
func (r *Record) RetryAfter(wait time.Duration) { r.chain.wait = wait }

// queue is a list of records, first in, first out.
type queue struct{ head, tail *Record }

func (q *queue) push(r *Record) {
	if q.head == nil {
		q.head = r
	} else {
		q.tail.next = r
	}
	q.tail = r
}

func (q *queue) pop() *Record {
	r := q.head
	if q.head = r.next; q.head == nil {
		q.tail = nil
	} else {
		r.next = nil
	}
	return r
}
