package sched

import (
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Record is the scheduler's copy of a fetched record. The copy is what lets
// memory be counted: one record of a fetch would pin the whole response.
// A Record is reused once it is done, but its bytes and headers never are.
type Record struct {
	Headers []kgo.RecordHeader
	Offset  int64
	State   any  // belongs to Route.Run, and lasts from one call to the next
	Done    bool // set by Route.Run

	size     int32 // what the record would take by itself
	keyLen   int32 // -1 for none
	valueLen int32 // -1 for a tombstone
	data     []byte
	millis   int64
	id       uint64 // its chain's
	chunk    *chunk // nil if data has an allocation to itself
	next     *Record
	chain    *chain
}

const (
	recordSize = int64(unsafe.Sizeof(Record{}))
	headerSize = int64(unsafe.Sizeof(kgo.RecordHeader{}))
	chunkSize  = int64(unsafe.Sizeof(chunk{}))
)

// chunk holds the bytes of neighbouring small records, to save an allocation
// for each. It is counted whole while any of them is held, and is small so that
// a record that waits long pins little.
type chunk struct {
	held int32 // guarded by Scheduler.mu
	used int32 // guarded by Scheduler.feedMu
	data [2040]byte
}

// Key returns the record's key, or nil if it has none.
func (r *Record) Key() []byte {
	if r.keyLen < 0 {
		return nil
	}
	return r.data[:r.keyLen:r.keyLen]
}

// Value returns the record's value, or nil for a tombstone.
func (r *Record) Value() []byte {
	if r.valueLen < 0 {
		return nil
	}
	from := max(r.keyLen, 0)
	return r.data[from : from+r.valueLen : from+r.valueLen]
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

// fill copies src. With shared set, a small record's bytes go in that chunk.
func (r *Record) fill(src *kgo.Record, id uint64, shared **chunk) {
	n := len(src.Key) + len(src.Value)
	extra := recordSize
	for _, h := range src.Headers {
		n += len(h.Value)
		extra += headerSize + int64(len(h.Key))
	}
	var data []byte
	if shared != nil && n <= len(chunk{}.data)/3 {
		if *shared == nil || int((*shared).used)+n > len(chunk{}.data) {
			*shared = new(chunk)
		}
		r.chunk = *shared
		data = r.chunk.data[r.chunk.used:r.chunk.used]
		r.chunk.used += int32(n)
	} else {
		data = make([]byte, 0, n)
	}
	data = append(append(data, src.Key...), src.Value...)
	if len(src.Headers) > 0 {
		r.Headers = make([]kgo.RecordHeader, len(src.Headers))
		for i, h := range src.Headers {
			r.Headers[i].Key = h.Key
			if h.Value != nil {
				data = append(data, h.Value...)
				r.Headers[i].Value = data[len(data)-len(h.Value) : len(data) : len(data)]
			}
		}
	}
	r.data, r.size = data, int32(int64(n)+extra)
	r.keyLen, r.valueLen = lengthOrNull(src.Key), lengthOrNull(src.Value)
	r.Offset, r.millis, r.id = src.Offset, src.Timestamp.UnixMilli(), id
}

func lengthOrNull(b []byte) int32 {
	if b == nil {
		return -1
	}
	return int32(len(b))
}

// queue is a list of records, first in, first out.
type queue struct{ head, tail *Record }

func (q *queue) push(r *Record) { q.join(queue{r, r}) }

func (q *queue) join(more queue) {
	switch {
	case more.head == nil:
	case q.head == nil:
		*q = more
	default:
		q.tail.next, q.tail = more.head, more.tail
	}
}

func (q *queue) pop() *Record {
	r := q.head
	if q.head, r.next = r.next, nil; q.head == nil {
		q.tail = nil
	}
	return r
}
