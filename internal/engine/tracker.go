package engine

import (
	"context"
	"log/slog"

	"github.com/keyweir/keyweir/internal/sched"
)

// Tracker belongs to a handler that keeps its own note of which records have taken
// effect, as package postgres does. Each route of such a handler has one.
//
// The handler returns nil only once a record's effect is stored, so its success
// counts even if it comes after the call's time limit.
type Tracker interface {
	// Start is called before the first record. Its error ends the consumer's run.
	// Otherwise stop is called after the last commit.
	Start(ctx context.Context) (stop func(), err error)

	// Assigned says that a consumer group has given the member a partition. A call
	// for one of its records can come a moment earlier. It must not block.
	Assigned(p *sched.Partition, a Assignment) PartitionTracker
}

// PartitionTracker follows one assignment of a partition. Its methods must not block.
type PartitionTracker interface {
	// Committed says that the broker has confirmed a commit. The leader epoch is
	// that of the record before offset, or -1 if it is not known.
	Committed(offset int64, epoch int32)

	// Closed says that the assignment is over.
	Closed()
}

// Group is what a [Tracker] is told of its consumer.
type Group struct {
	Name   string
	Shared bool // it is a share group, which has no assignments
	Log    *slog.Logger
}

// Assignment says which log a partition is, and where the member starts in it.
type Assignment struct {
	ClusterID string   // empty if the brokers give none
	TopicID   [16]byte // zero if the brokers give none
	Start     int64    // the committed offset, or -1 if there is none

	// Rewind is 0, or the number by which the commit says that it comes from a
	// deliberate rewind, after which records are to take effect again.
	Rewind int64
}

// Tracker returns the handler's tracker. It is nil if the handler has none, or runs in no group.
func (rt *Route) Tracker() Tracker { return rt.tracker }

// HasEmitted reports whether ctx's call has used Emit, with or without success.
func HasEmitted(ctx context.Context) bool {
	c, ok := ctx.Value(callKey{}).(*callContext)
	return ok && c.emitted.Load() != nil
}
