package rebalance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/output"
)

const (
	// revokeCommitTimeout outlasts the election of a new coordinator.
	revokeCommitTimeout = 15 * time.Second
	// slowCommitTimeout is for the commit after a slow one, with exactly-once. After a failure, a transaction
	// starts with a new client and takes three times the round trips, so the same limit could fail for ever.
	slowCommitTimeout = 30 * time.Second
)

// commit is one partition's part in a commit request.
type commit struct {
	Partition
	position
	topicID  [16]byte
	holding  *holding
	log      checkpoint.Log
	overflow error // why the checkpoint could not be stored whole
	kept     bool  // it repeats the last commit's progress, because it is too soon for a new whole copy
	stored   bool  // the broker already has it, so sending it only renews it
	err      error

	outputs     []*output.Records // to commit with it, in a transaction
	dropOutputs func()
}

func (s *session) commitPeriodically() {
	var early <-chan struct{}
	if s.transactions != nil {
		early = s.work.(exactWork).ManyOutputs()
	}
	ticker := time.NewTicker(s.cfg.CommitInterval)
	defer ticker.Stop()
	for rest := time.Duration(0); ; {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		case <-early:
		}
		err := s.commitChanges(s.life)
		if err == nil || s.life.Err() != nil || midRebalance(err) {
			rest = 0
			continue
		}
		s.commitLog.Do(func() { s.log.Warn("a commit failed; trying again", "error", err) })
		if s.transactions != nil { // each try writes all the outputs to their logs again
			select {
			case <-time.After(rest):
			case <-s.life.Done():
			}
			rest = min(2*rest+10*time.Millisecond, time.Second)
		}
	}
}

// commitChanges commits what has changed in the partitions that stay.
func (s *session) commitChanges(ctx context.Context) error {
	limit := requestTimeout
	if s.slowCommits.Load() {
		limit = slowCommitTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	began := time.Now()
	commits, err := s.commit(ctx, func() []*commit {
		staying := s.holdings(func(h *holding) bool { return !h.leaving && time.Now().After(h.leftOutUntil) })
		commits, _ := s.positions(ctx, staying, false) // it logs what it holds back
		return slices.DeleteFunc(commits, func(c *commit) bool { return c.stored })
	})
	if s.transactions != nil {
		s.slowCommits.Store(time.Since(began) > requestTimeout/2)
	}
	for _, c := range commits {
		if c.overflow != nil {
			s.overflowLog.Do(func() { s.logOverflow(c) })
		}
	}
	return err
}

// commitFinally tries until the commit succeeds, cannot, or runs out of time.
// It sends unchanged commits too, so that their retention starts now.
func (s *session) commitFinally(holdings []*holding) (map[Partition]int64, error) {
	ctx, cancel := context.WithTimeout(s.run.StoreEnd, revokeCommitTimeout)
	defer cancel()
	var failure error
	for began, wait := time.Now(), 10*time.Millisecond; ; wait = min(2*wait, 500*time.Millisecond) {
		var heldBack error
		commits, err := s.commit(ctx, func() (commits []*commit) {
			commits, heldBack = s.positions(ctx, holdings, true)
			return commits
		})
		if err != nil && onlyRenewalsFailed(commits) && (refused(err) || time.Since(began) > time.Second) {
			s.log.Warn("could not renew unchanged commits, so their retention counts from the last renewal", "error", err)
			err = nil
		}
		// A coordinator may not know a new topic yet, so wait a second before believing that it is gone.
		if topicGone(err) && time.Since(began) > time.Second {
			err = nil
		}
		err = cmp.Or(err, heldBack)
		failure = cmp.Or(err, failure)
		// A partition that was lost meanwhile is left out of the request, which then succeeds.
		if err == nil && slices.ContainsFunc(holdings, func(h *holding) bool { return h.tenure.Err() != nil }) {
			err = errors.Join(ErrLost, failure)
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, ErrLost) || refused(err) {
			committed := map[Partition]int64{}
			for _, c := range commits {
				if c.err == nil || c.stored {
					committed[c.Partition] = c.offset
				}
				if c.overflow != nil {
					s.logOverflow(c)
				}
			}
			return committed, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// refused reports whether trying again at once would get the same answer.
func refused(err error) bool {
	var refusal *kerr.Error
	return errors.As(err, &refusal) && !refusal.Retriable && !midRebalance(err)
}

func topicGone(err error) bool {
	return errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition)
}

func midRebalance(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.StaleMemberEpoch)
}

func (s *session) logOverflow(c *commit) {
	s.log.Warn("the checkpoint did not fit in the commit and could not be stored apart, so the next owner would repeat some finished records",
		"partition", c.Partition, "limit", s.metadataLimit.Load(), "error", c.overflow)
}

// commit sends the commits that choose returns, and returns the first error.
//
// It builds its own requests. franz-go's would wait out a join and then stamp
// the new generation on what may by then be another member's partition. Here
// the generation is read before ownership is, so a stale commit is refused.
func (s *session) commit(ctx context.Context, choose func() []*commit) ([]*commit, error) {
	select {
	case s.committer <- struct{}{}:
		defer func() { <-s.committer }()
	case <-ctx.Done():
		return nil, fmt.Errorf("the coordinator has not answered an earlier commit: %w", context.Cause(ctx))
	}
	if err := s.decide(ctx); err != nil {
		return nil, err
	}
	for {
		memberID, generation := s.cl.GroupMetadata()
		commits := choose()
		s.send(ctx, memberID, generation, commits)
		tooLarge, err := s.settle(commits)
		if !tooLarge {
			return commits, err
		}
	}
}

// positions returns what to commit for each partition that is still ours, and why
// it has left one out, if it has.
func (s *session) positions(ctx context.Context, holdings []*holding, final bool) (commits []*commit, heldBack error) {
	for _, h := range holdings {
		claimed, outputs, dropOutputs := s.progressAndOutputs(h)
		progress := s.progressOf(h, claimed.inner())
		s.mu.Lock()
		c, topic, discarded := h.lastCommit(), h.topic, h.discarded
		s.mu.Unlock()
		if h.tenure.Err() != nil || progress == nil && c.offset < 0 {
			continue
		}
		commits = append(commits, c)
		if discarded && claimed != nil {
			s.repeatWithNote(c, claimed.Note)
		}
		if progress == nil {
			continue
		}
		c.position, c.log = position{offset: progress.Offset(), epoch: -1}, checkpoint.LogOf(topic.ClusterID, topic.ID)
		progress.Notes.Rewind = h.rewindNumber
		s.encode(ctx, c, progress, final)
		if c.overflow != nil && s.transactions != nil {
			// A shortened checkpoint would have outputs emitted again, so the partition waits.
			commits, heldBack = commits[:len(commits)-1], fmt.Errorf("partition %v: %w", c.Partition, c.overflow)
			s.counts.overflows.Add(1)
			s.overflowLog.Do(func() {
				s.log.Error("the checkpoint cannot be stored whole, so its outputs are held back", "partition", c.Partition, "error", c.overflow)
			})
			continue
		}
		if !c.kept {
			c.outputs, c.dropOutputs = outputs, dropOutputs
		}
		s.mu.Lock()
		if h.rewindTo < 0 && !c.kept {
			c.epoch = h.epochBefore(c.offset)
		}
		// With no room for a checkpoint, an overflow need not change the commit. It is sent once all the same, to be counted.
		c.stored = c.position == h.committed && !h.inDoubt && (c.overflow == nil || h.overflowed) && !hasOutputs(c)
		s.mu.Unlock()
	}
	return commits, heldBack
}

// progressOf corrects a claim's progress by what the member knows of the log. It
// returns nil if the last commit should stand.
func (s *session) progressOf(h *holding, claimed *checkpoint.Checkpoint) *checkpoint.Checkpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := func(offset int64) *checkpoint.Checkpoint {
		return &checkpoint.Checkpoint{Horizon: offset, Epoch: -1, Notes: &checkpoint.Notes{}}
	}
	switch {
	case h.discarded:
		return nil
	case h.rewindTo >= 0 && claimed == nil:
		return at(h.rewindTo)
	case h.rewindTo >= 0:
		return at(min(h.rewindTo, claimed.Offset()))
	case h.unproven > 0, h.unreadable != nil:
		return nil
	case claimed == nil && h.committed.offset < 0 && h.logStart >= 0:
		// With no commit, a member that starts at the latest record would skip
		// whatever is written between this member's stop and its own start.
		return at(h.logStart)
	}
	return claimed
}

// confirm records commits that the broker has. It runs with the committer held.
func (s *session) confirm(commits []*commit) {
	for _, c := range commits {
		s.mu.Lock()
		c.holding.committed, c.holding.committedAt, c.holding.inDoubt = c.position, time.Now(), false
		if !c.stored {
			c.holding.overflowed = c.overflow != nil
		}
		s.mu.Unlock()
		if c.overflow != nil && !c.stored {
			s.counts.overflows.Add(1)
		}
		if hasOutputs(c) {
			c.dropOutputs()
		}
		if tracked, ok := c.holding.claim.(trackedClaim); ok {
			tracked.Committed(c.offset, c.epoch)
		}
		s.dropObsolete(c)
	}
}

// settle records the results. If the broker found metadata too large, it lowers
// the limit, down to no metadata at all, and asks for another try.
func (s *session) settle(commits []*commit) (tooLarge bool, err error) {
	s.confirm(slices.DeleteFunc(slices.Clone(commits), func(c *commit) bool { return c.err != nil }))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range commits {
		switch {
		case c.err == nil:
		case errors.Is(c.err, kerr.OffsetMetadataTooLarge) && c.metadata != "":
			s.metadataLimit.Store(min(s.metadataLimit.Load(), int64(len(c.metadata))*3/4))
			switch {
			case c.position != c.holding.committed:
				tooLarge = true
			case s.transactions == nil: // the broker's limit was lowered since it took this one
				c.holding.committed.metadata, c.holding.inDoubt, tooLarge = "", true, true
			default: // without its checkpoint it would repeat outputs, so it stands until there is a smaller one
				c.holding.inDoubt, err = true, cmp.Or(err, fmt.Errorf("partition %v: %w", c.Partition, c.err))
			}
		default:
			c.holding.inDoubt = !c.stored
			if s.transactions != nil && topicGone(c.err) {
				c.holding.leftOutUntil = time.Now().Add(watchInterval) // or it would abort every transaction
			}
			if err == nil || topicGone(err) || errors.Is(err, errAborted) {
				err = fmt.Errorf("partition %v: %w", c.Partition, c.err)
			}
		}
	}
	if err != nil && !midRebalance(err) {
		s.counts.commitFailures.Add(1)
	}
	return tooLarge, err
}
