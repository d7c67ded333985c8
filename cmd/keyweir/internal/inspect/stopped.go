package inspect

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/overflow"
)

// ErrUnchanged marks a change to a group's progress that would be unsafe, and was not made.
var ErrUnchanged = errors.New("nothing was changed")

func refuseChange(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnchanged, fmt.Sprintf(format, args...))
}

// stoppedGroup is a group with no members, whose progress may be changed.
type stoppedGroup struct {
	*groupState
	conn      *Conn
	clusterID string
}

func (c *Conn) openStopped(ctx context.Context, name string) (*stoppedGroup, error) {
	// A member that died may have left a commit in a transaction that is still open.
	g, err := c.describeGroup(kadm.RequireStable(ctx), name)
	if err != nil {
		return nil, err
	}
	if len(g.clientIDs) > 0 {
		return nil, refuseChange("group %q is running (members: %d): stop them all first; "+
			"one that was killed, or has an instance ID, counts until its session times out", g.name, len(g.clientIDs))
	}
	brokers, err := c.admin.BrokerMetadata(ctx)
	return &stoppedGroup{g, c, brokers.Cluster}, err
}

// store replaces the group's commits, or a share group's start offsets. The broker
// refuses that while the group has members, but cannot tell if some came and went.
func (g *stoppedGroup) store(ctx context.Context, offsets kadm.Offsets) error {
	now, err := g.conn.openStopped(ctx, g.name)
	if err != nil {
		return err
	}
	for _, o := range offsets.Sorted() {
		was, is := g.at(o.Topic, o.Partition), now.at(o.Topic, o.Partition)
		wouldSkip := g.kind == "share" && o.At > is.offset && is.lag != 0 // records have arrived
		if was.offset != is.offset || was.metadata != is.metadata || wouldSkip {
			return refuseChange("the progress of group %q has changed meanwhile: run the command again", g.name)
		}
	}
	if g.kind == "share" {
		var results kadm.AlterShareGroupOffsetsResponses
		results, err = g.conn.admin.AlterShareGroupOffsets(ctx, g.name, offsets)
		for _, partitions := range results {
			for _, failure := range partitions {
				if failure != nil {
					err = failure
				}
			}
		}
	} else {
		err = g.conn.admin.CommitAllOffsets(ctx, g.name, offsets)
	}
	if err != nil {
		return fmt.Errorf("storing the progress of group %q, which needs it stopped and Read on it and its topics: %w", g.name, err)
	}
	return nil
}

// standing is a consumer group's progress in one partition, as its next member would read it.
type standing struct {
	*checkpoint.Checkpoint
	log checkpoint.Log
	// ours is set if keyweir made the commit. Other clients read only its offset.
	ours bool
	// recreated is set if the commit is about an earlier topic of this name.
	recreated bool
	// wholeErr says why Checkpoint is only the shortened one.
	wholeErr error
}

// standingIn follows "When not to trust it" in docs/formats.md, but for the leader epochs, which need the records.
func (g *stoppedGroup) standingIn(ctx context.Context, log *topicLog, partition int32) *standing {
	at := g.at(log.name, partition)
	s := &standing{Checkpoint: &checkpoint.Checkpoint{Horizon: at.offset, Epoch: -1}, log: checkpoint.LogOf(g.clusterID, log.id)}
	stored, about := checkpoint.Decode(at.metadata, at.offset)
	if stored == nil {
		return s
	}
	s.ours, s.Notes = true, stored.Notes
	unknown := checkpoint.LogOf("", [16]byte{})
	if differ(about.Cluster, s.log.Cluster, unknown.Cluster) {
		return s
	}
	if s.recreated = differ(about.Topic, s.log.Topic, unknown.Topic); s.recreated {
		return s
	}
	if whole, err := overflow.Read(ctx, g.conn.client, g.name, stored); err == nil {
		stored = whole
	} else {
		s.wholeErr = err
	}
	if stored.Horizon <= max(log.spans[partition].to, at.offset) {
		s.Checkpoint = stored
	}
	return s
}

func differ[ID comparable](a, b, unknown ID) bool { return a != b && a != unknown && b != unknown }

// done must be asked in the order of the log. A record that has replaced a
// truncated one lowers the horizon, since nothing from there on is done.
func (s *standing) done(r *kgo.Record) bool {
	if r.Offset < s.Horizon && r.LeaderEpoch > s.Epoch {
		s.Horizon = r.Offset
		s.Normalize()
	}
	return s.Done(r.Offset, checkpoint.Hash(r.Key))
}

// commitFor returns the commit that stores s. If s does not fit, it first writes
// it whole to the group's own topic. The copy that it replaces is left to retention.
func (g *stoppedGroup) commitFor(ctx context.Context, s *standing, topic string, partition int32) (kadm.Offset, error) {
	commit := kadm.Offset{Topic: topic, Partition: partition, At: s.Offset(), LeaderEpoch: -1}
	if !s.ours {
		return commit, nil
	}
	store := overflow.Store{Cluster: g.conn.cluster, Group: g.name}
	defer store.Close()
	if s.Notes != nil {
		store.Topic, s.Notes.Whole = s.Notes.Whole.Topic, checkpoint.Pointer{}
	}
	var fits bool
	if commit.Metadata, fits = checkpoint.Encode(s.Checkpoint, s.log, checkpoint.MaxSize); fits {
		return commit, nil
	}
	if s.Notes == nil {
		// Notes would say that the members pass over replays, and they read no whole checkpoint.
		return commit, refuseChange("the checkpoint would not fit its commit, so finished records would be repeated: upgrade the group first")
	}
	bare := *s.Checkpoint
	bare.Notes = nil
	var err error
	if s.Notes.Whole, err = store.Write(ctx, checkpoint.Marshal(&bare, s.log)); err != nil {
		return commit, fmt.Errorf("storing the whole checkpoint: %w", err)
	}
	commit.Metadata, _ = checkpoint.Encode(s.Checkpoint, s.log, checkpoint.MaxSize)
	return commit, nil
}

func (l *topicLog) checkPartition(partition int64) error {
	if partition >= int64(len(l.spans)) {
		return fmt.Errorf("topic %q has no partition %d: its last is %d", l.name, partition, len(l.spans)-1)
	}
	return nil
}
