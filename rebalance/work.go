package rebalance

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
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

// limitedClaim is a [Claim] with a hard limit on memory. The fetch that is under way
// when a claim becomes full still reaches Add, unless the claim refuses it.
type limitedClaim interface {
	Claim

	// Overdrawn reports whether fetched records must be dropped, and fetched again
	// once the claim is no longer full. It may be true only while Full is.
	Overdrawn() bool
}

// trackedClaim is a [Claim] that wants to know its log and its commits.
type trackedClaim interface {
	// Assigned is called before any other method, with the committed offset or -1, and
	// the number of the last keyweir rewind or 0.
	Assigned(topic client.Topic, start, rewind int64)

	// Committed is called for each commit that the broker confirms. It must not block.
	Committed(offset int64, epoch int32)
}
