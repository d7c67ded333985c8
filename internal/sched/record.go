package sched

import (
	"context"
	"time"
	"unsafe"

	"github.com/keyweir/keyweir/internal/timestamp"
)

// Input is a record as a source gives it. The scheduler copies its bytes.
type Input struct {
	Offset, Millis int64
	Epoch          int32 // the leader's
	Marker         bool  // it takes up an offset, and is not to be run

	Key, Value []byte
	Headers    []byte // in any form: the scheduler does not read them
}

// Ticket belongs to a source that only lends its records, and must be told what
// becomes of each. The scheduler keeps it with the record, for the route.
type Ticket interface {
	// Context ends when the source has taken the record back.
	Context() context.Context
	// Begin says that a call for the record is starting.
	Begin()
	// Settle says what a call or a write has made of the record.
	Settle(Result)
}

// Record is a record that a worker has looked at. It is reused once it is done,
// but its bytes never are.
type Record struct {
	Offset int64
	Tries  Tries
	Ticket Ticket // nil unless it came through Push

	keyLen   int32 // -1 for none
	valueLen int32 // -1 for a tombstone
	from, to int32 // its key, value and headers in the segment
	millis   int64
	id       uint64 // its chain's
	segment  *segment
	next     *Record
	chain    *chain
	tenant   *tenant // nil until it is sorted

	output Output // to write when it is its chain's first, or to keep once it is done
	done   bool   // once the records before it are
	swept  bool   // it was read back by a sweep, and counts against that reserve
}

const recordSize = int64(unsafe.Sizeof(Record{}))

// size is what the record would take in a segment of its own.
func (r *Record) size() int64 { return recordSize + segmentSize + prefixSize + int64(r.to-r.from) }

// Key returns the record's key, or nil if it has none.
func (r *Record) Key() []byte { return field(r.segment.data, r.from, r.keyLen) }

// Value returns the record's value, or nil for a tombstone.
func (r *Record) Value() []byte { return field(r.segment.data, r.from+max(r.keyLen, 0), r.valueLen) }

// Headers returns the bytes of [Input.Headers].
func (r *Record) Headers() []byte {
	return r.segment.data[r.from+max(r.keyLen, 0)+max(r.valueLen, 0) : r.to : r.to]
}

func field(data []byte, from, length int32) []byte {
	if length < 0 {
		return nil
	}
	return data[from : from+length : from+length]
}

func (r *Record) input() Input {
	return Input{Offset: r.Offset, Millis: r.millis, Epoch: r.Epoch(), Key: r.Key(), Value: r.Value(), Headers: r.Headers()}
}

// Millis returns the record's timestamp.
func (r *Record) Millis() int64 { return r.millis }

// Epoch returns the leader epoch in which the record was written, or -1.
func (r *Record) Epoch() int32 { return r.segment.epoch }

// Partition returns the record's partition.
func (r *Record) Partition() *Partition { return r.chain.part }

// ChainID is the same for the records of one call that must run in order.
type ChainID struct{ chain *chain }

// Chain identifies the records that must run in order with this one.
func (r *Record) Chain() ChainID { return ChainID{r.chain} }

// writtenAt returns a record's timestamp, or the time when its segment was
// fetched if the timestamp cannot be the time of writing.
func writtenAt(millis int64, g *segment) int64 {
	if timestamp.Plausible(time.UnixMilli(millis)) {
		return millis
	}
	return g.fetched
}
