package rebalance

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// Work is what a [Member] gives its partitions to.
type Work interface {
	// Claim takes on a partition whose committed offset is from, or -1 if it has
	// none. If done is not nil, it says which later records to skip. Claim also
	// returns the offset to read from, which is usually from.
	Claim(p Partition, from int64, done *Checkpoint) (Claim, int64)

	// WaitForRoom blocks until more records can be taken, or ctx ends.
	WaitForRoom(ctx context.Context) error
}

// Claim is the work on one partition, for one assignment. Its methods are
// called from several goroutines.
type Claim interface {
	// Add takes the next records, in log order, transaction markers included.
	// It may call [kgo.Record.Recycle] on those that it is through with.
	// It must not block, and may still be called during Drain and after Close.
	Add(records []*kgo.Record)

	// Full reports whether fetching should pause. Call [Member.Reflow] when the
	// answer changes.
	Full() bool

	// Progress returns what is done, or nil if there is nothing to commit.
	Progress() *Checkpoint

	// Drain starts nothing more and waits for what is running. When ctx ends it
	// cancels that with ctx's cause, and returns how many calls it cancelled.
	Drain(ctx context.Context) (cancelled int)

	// Close forgets the partition.
	Close()
}

// Checkpoint is a partition's progress. It has these fields and methods:
//
//	Horizon int64            // one past the highest finished offset
//	Epoch   int32            // the highest leader epoch read, or -1
//	HoldOffset(offset int64) // marks a record below Horizon as unfinished
//	Normalize()              // must follow the last HoldOffset
//
// Work that finishes records in log order sets only the fields, and may ignore
// the checkpoint that it is given, at the cost of repeats.
type Checkpoint = checkpoint.Checkpoint
