package rebalance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/output"
)

// With exactly-once, a commit is a transaction that holds each partition's outputs
// so far and its checkpoint of the same instant. The claim keeps the outputs until
// that is known to have succeeded, so after a failure the next commit has them again.

// exactWork is a [Work] that may want this. Package consumer has the only one.
type exactWork interface {
	// Transactions returns nil if it does not.
	Transactions() *output.Transactions
	// SetOutputRoom says how many bytes of outputs may wait for a transaction.
	SetOutputRoom(bytes int64)
	// ManyOutputs signals that a transaction should not wait for its time.
	ManyOutputs() <-chan struct{}
}

// exactClaim is a [Claim] of such a work.
type exactClaim interface {
	// ProgressAndOutputs is Progress, with the outputs of the records that it says are
	// done. Calling stored lets go of those outputs.
	ProgressAndOutputs() (progress *Checkpoint, outputs []*output.Records, stored func())
}

// progressAndOutputs asks a claim for its progress.
func (s *session) progressAndOutputs(h *holding) (progress *Checkpoint, outputs []*output.Records, stored func()) {
	if s.transactions == nil {
		return h.claim.Progress(), nil, nil
	}
	return h.claim.(exactClaim).ProgressAndOutputs()
}

func hasOutputs(c *commit) bool { return len(c.outputs) > 0 }

// sendTransaction is send for commits that have outputs.
func (s *session) sendTransaction(ctx context.Context, plain *kmsg.OffsetCommitRequest, commits []*commit) (answers []answer, err error) {
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.Group, req.MemberID, req.Generation, req.InstanceID = plain.Group, plain.MemberID, plain.Generation, plain.InstanceID
	for _, t := range plain.Topics {
		topic := kmsg.TxnOffsetCommitRequestTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.TxnOffsetCommitRequestTopicPartition{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata})
		}
		req.Topics = append(req.Topics, topic)
	}
	var outputs []*output.Records
	for _, c := range commits {
		outputs = append(outputs, c.outputs...)
	}

	resp, err := s.transactions.Commit(ctx, outputs, req)
	s.work.(exactWork).SetOutputRoom(s.transactions.Room())
	if errors.Is(err, output.ErrInDoubt) {
		s.undecided = commits
	} else if err != nil {
		s.reopenUnwritable(commits, err)
	}
	if err != nil {
		// The cause is left out of the chain: with a new client, even a "fatal" one is worth another try.
		return nil, fmt.Errorf("the transaction failed: %s", err.Error())
	}
	var refusal error
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			err := kerr.ErrorForCode(p.ErrorCode)
			if errors.Is(err, kerr.InvalidProducerEpoch) || errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidTxnState) ||
				errors.Is(err, kerr.TransactionAbortable) || errors.Is(err, kerr.InvalidProducerIDMapping) {
				return nil, fmt.Errorf("the transaction timed out: %s", err.Error())
			}
			answers, refusal = append(answers, answer{t.Topic, t.TopicID, p.Partition, err}), cmp.Or(refusal, err)
		}
	}
	for i := range answers {
		if answers[i].err == nil && refusal != nil {
			answers[i].err = errAborted
		}
	}
	return answers, nil
}

var errAborted = errors.New("its transaction was aborted for another partition")

// reopenUnwritable gives up the partitions whose outputs would fail the next transaction
// too. They start again from their last commit, and this time Emit fails the record
// with an output that cannot be written, or fewer outputs gather.
func (s *session) reopenUnwritable(commits []*commit, failure error) {
	for _, c := range commits {
		err := s.transactions.Refusal(c.outputs)
		if err == nil && hasOutputs(c) && errors.Is(failure, output.ErrTooMany) {
			err = failure
		}
		if err != nil {
			s.log.Error("outputs cannot be written, so their partition starts again from its last commit", "partition", c.Partition, "error", err)
			s.mu.Lock()
			if c.holding.discarded = true; c.holding.leaving {
				c.holding.lose(ErrLost) // so that the handover is reported as failed
			}
			s.mu.Unlock()
			s.restart()
		}
	}
}

// repeatWithNote makes c, which is the last commit, carry the claim's present note. So
// the next owner of a discarded partition does not take this member for crashed.
func (s *session) repeatWithNote(c *commit, note []byte) {
	c.kept = true
	last, log := checkpoint.Decode(c.metadata, c.offset)
	if last == nil || last.Notes == nil {
		return
	}
	last.Notes.Work = note
	if metadata, whole := checkpoint.Encode(last, log, int(s.metadataLimit.Load())); whole && metadata != c.metadata {
		c.metadata, c.stored = metadata, false
	}
}

// decide finds out what became of a transaction whose end got no answer. Until
// it has, nothing may be committed: that could repeat the outputs, or undo the
// offsets that go with them. It runs with the committer held.
func (s *session) decide(ctx context.Context) error {
	if s.undecided == nil {
		return nil
	}
	var stored kadm.OffsetResponses
	err := s.transactions.Settle(ctx)
	if err == nil {
		stored, err = kadm.NewClient(s.admin).FetchOffsets(kadm.RequireStable(ctx), s.opts.Group)
	}
	for _, c := range s.undecided {
		if now, _ := stored.Lookup(c.Topic, c.Index); c.holding.tenure.Err() == nil {
			err = cmp.Or(err, now.Err)
		}
	}
	if err != nil {
		return fmt.Errorf("finding out whether the last transaction was committed: %s", err.Error())
	}
	s.confirm(slices.DeleteFunc(s.undecided, func(c *commit) bool {
		now, ok := stored.Lookup(c.Topic, c.Index)
		return !ok || now.At != c.offset || now.Metadata != c.metadata
	}))
	s.undecided = nil
	return nil
}

// retryUnreadable starts over once a whole checkpoint that was out of reach can be read.
func (s *session) retryUnreadable(ctx context.Context) error {
	for _, h := range s.holdings(func(h *holding) bool { return h.unreadable != nil }) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		_, err := s.readWhole(ctx, h.unreadable)
		if cancel(); err != nil {
			return unreadableError(h.Partition, err)
		}
		s.restart()
	}
	return nil
}

func unreadableError(p Partition, err error) error {
	return fmt.Errorf("partition %v is paused, because without its whole checkpoint outputs would be repeated; if that is gone for good, "+
		"stop the group and set the partition's offset with kafka-consumer-groups.sh --reset-offsets: %w", p, err)
}
