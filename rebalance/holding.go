package rebalance

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
)

// holding is the member's own record of a partition that it owns. franz-go's
// lists cannot serve: Close can leave a partition out, and a commit for one
// that has moved on succeeds.
type holding struct {
	Partition
	topicID [16]byte // as it was known at the assignment
	claim   Claim
	tenure  context.Context // ends when the partition is lost
	lose    context.CancelCauseFunc
	gone    chan struct{}
	// rewindNumber is inherited with the commit, and kept in every later one.
	rewindNumber int64
	// unreadable is the commit's shortened checkpoint, if the partition waits for the whole one.
	unreadable *checkpoint.Checkpoint

	// Guarded by session.mu.
	leaving  bool
	next     int64 // the offset that the next fetch should start at, or -1
	end      int64
	unproven int64 // an inherited horizon not yet seen to be within the log
	rewindTo int64 // where the log stopped matching what was read, or -1
	epochs   []epochRun
	topic    client.Topic // with IDs that the brokers began to give later
	logStart int64        // where a partition with no commit began, or -1

	committed    position
	committedAt  time.Time // zero for an inherited commit, whose age is unknown
	inDoubt      bool      // a later commit failed, but may have been stored all the same
	leftOutUntil time.Time // of periodic commits
	discarded    bool      // its progress since that commit has outputs that cannot be written
	overflowed   bool      // its checkpoint could not be stored whole

	// Guarded by session.committer.
	whole    wholeCopy
	obsolete []checkpoint.Pointer // earlier copies, which a commit may still point to
}

// lastCommit returns the last confirmed commit, to be sent again as it is. It
// runs under the session's lock.
func (h *holding) lastCommit() *commit {
	return &commit{Partition: h.Partition, topicID: h.topic.ID, holding: h, position: h.committed, stored: !h.inDoubt}
}

// position is what is committed for a partition.
type position struct {
	offset   int64 // -1 for none
	epoch    int32
	metadata string
}

// epochRun says that the records at first and last have this leader epoch.
type epochRun struct {
	epoch       int32
	first, last int64
}

func (h *holding) noteEpochs(records []*kgo.Record) {
	last := records[len(records)-1]
	if n := len(h.epochs); n > 0 && h.epochs[n-1].epoch == last.LeaderEpoch {
		h.epochs[n-1].last = last.Offset
		return
	}
	for _, r := range records {
		if n := len(h.epochs); n > 0 && h.epochs[n-1].epoch == r.LeaderEpoch {
			h.epochs[n-1].last = r.Offset
		} else {
			h.epochs = append(h.epochs, epochRun{r.LeaderEpoch, r.Offset, r.Offset})
		}
	}
}

// epochBefore returns the leader epoch of the record before offset, or -1 if it
// is not certain: a stale epoch makes the next owner see data loss and rewind.
func (h *holding) epochBefore(offset int64) int32 {
	h.epochs = slices.DeleteFunc(h.epochs, func(run epochRun) bool { return run.last < offset-1 })
	if len(h.epochs) > 0 && h.epochs[0].first < offset {
		return h.epochs[0].epoch
	}
	return -1
}

// holdings returns the owned partitions that keep accepts, or all if it is nil.
// keep runs under the session's lock.
func (s *session) holdings(keep func(*holding) bool) []*holding {
	s.mu.Lock()
	defer s.mu.Unlock()
	var kept []*holding
	for _, h := range s.owned {
		if keep == nil || keep(h) {
			kept = append(kept, h)
		}
	}
	return kept
}
