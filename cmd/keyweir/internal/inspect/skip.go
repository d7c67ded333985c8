package inspect

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/deadletter"
	"github.com/keyweir/keyweir/internal/replay"
)

// SkipQuery names a record that a group is to give up.
type SkipQuery struct {
	Group, Topic      string
	Partition, Offset int64
	DeadLetterTopic   string // may be empty
	DryRun            bool
}

// Skipped is what a skip did, or in a dry run would do.
type Skipped struct {
	Group           string `json:"group"`
	Topic           string `json:"topic"`
	Partition       int32  `json:"partition"`
	Offset          int64  `json:"offset"`
	Key             Bytes  `json:"key"`
	Outcome         string `json:"outcome"`
	DeadLetterTopic string `json:"dead_letter_topic,omitempty"`
	DryRun          bool   `json:"dry_run"`
}

// The outcomes of a skip.
const (
	DeadLettered = "dead_letter"
	MarkedDone   = "marked_done"
	AlreadyDone  = "already_done"
)

var errSkipped = errors.New("given up with keyweir skip")

// Skip marks one record as done for a stopped group, and leaves every other as it is.
func (c *Conn) Skip(ctx context.Context, q SkipQuery) (*Skipped, error) {
	g, err := c.openStopped(ctx, q.Group)
	if err != nil {
		return nil, err
	}
	if g.kind == "share" {
		return nil, refuseChange("%q is a share group, and Kafka lets only a member finish one of its records: "+
			"have the running service give it up", g.name)
	}
	log, err := c.openLog(ctx, q.Topic)
	if err != nil {
		return nil, err
	}
	if err := log.checkPartition(q.Partition); err != nil {
		return nil, err
	}
	partition := int32(q.Partition)
	record, err := c.recordAt(ctx, log, partition, q.Offset)
	if err != nil {
		return nil, err
	}
	s, wasDone, err := g.without(ctx, log, record)
	if err != nil {
		return nil, err
	}
	result := &Skipped{Group: g.name, Topic: q.Topic, Partition: partition, Offset: q.Offset, Key: record.Key, DryRun: q.DryRun}
	if forAnotherGroup := replay.PassOver(record, g.name); wasDone || forAnotherGroup && s.Notes != nil {
		result.Outcome = AlreadyDone
		return result, nil
	}
	result.Outcome = MarkedDone
	var letters *deadletter.Writer
	if q.DeadLetterTopic != "" {
		if g.topics[q.DeadLetterTopic] != nil {
			return nil, refuseChange("group %q reads topic %q, so it would get the dead letter back", g.name, q.DeadLetterTopic)
		}
		if letters, err = deadletter.Open(ctx, c.cluster, q.DeadLetterTopic); err != nil {
			return nil, err
		}
		defer letters.Close()
		result.Outcome, result.DeadLetterTopic = DeadLettered, q.DeadLetterTopic
	}
	if q.DryRun {
		return result, nil
	}
	return result, g.storeSkip(ctx, s, record, letters)
}

// storeSkip writes the letter before the commit, so that a failure between them loses nothing.
func (g *stoppedGroup) storeSkip(ctx context.Context, s *standing, r *kgo.Record, letters *deadletter.Writer) error {
	commit, err := g.commitFor(ctx, s, r.Topic, r.Partition)
	if err != nil {
		return err
	}
	if letters != nil {
		err := letters.Write(ctx, deadletter.Letter{
			Key: r.Key, Value: r.Value, Headers: r.Headers, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
			Group: g.name, Err: errSkipped,
		})
		if err != nil {
			return fmt.Errorf("the record was not skipped, because its dead letter could not be written: %w", err)
		}
	}
	err = g.store(ctx, kadm.Offsets{r.Topic: {r.Partition: commit}})
	if err != nil && letters != nil {
		return fmt.Errorf("the dead letter was written, and another run writes a second; in the group, %w", err)
	}
	return err
}

func (c *Conn) recordAt(ctx context.Context, log *topicLog, partition int32, offset int64) (record *kgo.Record, err error) {
	readable := log.spans[partition]
	if !readable.holds(offset) {
		return nil, fmt.Errorf("topic %q has no offset %d in partition %d, which starts at %d and ends before %d",
			log.name, offset, partition, readable.from, readable.to)
	}
	err = c.read(ctx, log, partition, span{offset, offset + 1}, func(r *kgo.Record) error {
		record = r
		return nil
	})
	if err == nil && record == nil {
		err = fmt.Errorf("topic %q has no record at offset %d of partition %d: it was compacted away or aborted, or is a transaction's marker",
			log.name, offset, partition)
	}
	return record, err
}

// without returns the group's progress with one more record done.
func (g *stoppedGroup) without(ctx context.Context, log *topicLog, record *kgo.Record) (s *standing, wasDone bool, err error) {
	partition, hash := record.Partition, checkpoint.Hash(record.Key)
	if g.at(log.name, partition).offset < 0 {
		return nil, false, refuseChange("group %q has no commit in partition %d of topic %q", g.name, partition, log.name)
	}
	switch s = g.standingIn(ctx, log, partition); {
	case s.recreated:
		return nil, false, refuseChange("the commit of group %q is from an earlier topic named %q: run the group once", g.name, log.name)
	case s.wholeErr != nil:
		return nil, false, refuseChange("the rest of the group's progress could not be kept: %v", s.wholeErr)
	case record.Offset < s.Offset():
		return s, true, nil
	}
	from := max(s.Offset(), log.spans[partition].from)
	earlierOfKey := false // whether its key has an unfinished record before it
	err = g.conn.read(ctx, log, partition, span{from, record.Offset}, func(r *kgo.Record) error {
		g.conn.Progress("reading", r.Offset-from, record.Offset-from)
		if s.done(r) {
			return nil
		}
		if !s.ours {
			return refuseChange("the commit is not keyweir's, so only the group's next record can be skipped, which is at offset %d", r.Offset)
		}
		earlierOfKey = earlierOfKey || checkpoint.Hash(r.Key) == hash
		return nil
	})
	if err != nil || s.done(record) {
		return s, true, err
	}
	if first, held := s.Keys[hash]; held && first <= record.Offset {
		s.Keys[hash] = record.Offset + 1
		if earlierOfKey {
			err = g.holdOneByOne(ctx, log, partition, s, hash, max(first, from))
		}
	}
	if record.Offset >= s.Horizon {
		s.Runs = append(s.Runs, checkpoint.Run{From: s.Horizon, To: record.Offset + 1})
		s.Horizon, s.Epoch = record.Offset+1, max(s.Epoch, record.LeaderEpoch)
	}
	done := span{record.Offset, record.Offset + 1}
	if !s.ours {
		done.from = s.Offset() // the offsets between have no records
	}
	s.Runs = cut(s.Runs, done)
	s.Normalize()
	return s, false, err
}

// holdOneByOne replaces a key's entry with one for each of its records, since a key entry cannot have a gap.
func (g *stoppedGroup) holdOneByOne(ctx context.Context, log *topicLog, partition int32, s *standing, hash uint64, from int64) error {
	delete(s.Keys, hash)
	return g.conn.read(ctx, log, partition, span{from, s.Horizon}, func(r *kgo.Record) error {
		if checkpoint.Hash(r.Key) == hash {
			s.HoldOffset(r.Offset)
		}
		return nil
	})
}

// cut returns runs without the offsets in out.
func cut(runs []checkpoint.Run, out span) (rest []checkpoint.Run) {
	for _, run := range runs {
		if to := min(run.To, out.from); run.From < to {
			rest = append(rest, checkpoint.Run{From: run.From, To: to})
		}
		if from := max(run.From, out.to); from < run.To {
			rest = append(rest, checkpoint.Run{From: from, To: run.To})
		}
	}
	return rest
}
