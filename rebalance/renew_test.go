package rebalance_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

// inherit commits done as an earlier member would have, and returns the metadata.
func (g *group) inherit(done *rebalance.Checkpoint, topic client.Topic) string {
	g.t.Helper()
	metadata, _ := checkpoint.Encode(&checkpoint.Checkpoint{Horizon: done.Horizon, Epoch: done.Epoch, Runs: done.Runs},
		checkpoint.LogOf(topic.ClusterID, topic.ID), checkpoint.MaxSize)
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: g.topic, At: done.Offset(), LeaderEpoch: -1, Metadata: metadata})
	if err := g.Admin.CommitAllOffsets(testkafka.Context(g.t), g.name, offsets); err != nil {
		g.t.Fatal(err)
	}
	return metadata
}

func (g *group) identity() client.Topic {
	g.t.Helper()
	found, err := client.Check(testkafka.Context(g.t), g.Client, g.topic)
	if err != nil {
		g.t.Fatal(err)
	}
	return found[g.topic]
}

func TestQuietPartitionsCommitIsRenewedWhateverTheCommitInterval(t *testing.T) {
	t.Parallel()
	g := newGroup(t, testkafka.Fake(t), rebalance.KIP848)
	g.send("a")
	g.inherit(&rebalance.Checkpoint{Horizon: 1}, g.identity())
	g.opts.Config.CommitInterval = time.Hour
	commits := g.watchCommits()
	g.start().await("two renewals", func() bool { return len(commits()) >= 2 })
	for _, c := range commits() {
		if c.Offset != 1 {
			t.Errorf("offset %d was committed, want 1", c.Offset)
		}
	}
}

func TestUnchangedCommitIsRenewedOnAStop(t *testing.T) {
	overProtocols(t, func(t *testing.T, g *group) {
		g.send("a")
		member := g.start()
		g.awaitCommit(1)
		commits := g.watchCommits()
		member.stop()
		if got := commits(); len(got) == 0 || got[len(got)-1].Offset != 1 {
			t.Errorf("the stop committed %+v, want offset 1", got)
		}
	})
}

func TestUnchangedCommitIsRenewedOnARevoke(t *testing.T) {
	t.Parallel()
	g := newGroup(t, testkafka.Fake(t), rebalance.Classic)
	g.opts.Config.Strategies = []rebalance.Strategy{rebalance.Range} // eager, so a join revokes everything
	g.send("a")
	first := g.start()
	g.awaitCommit(1)
	commits := g.watchCommits()
	generation := g.Fake.GroupInfo(g.name).Epoch
	onRevoke := g.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1, When: func(req kmsg.Request) bool {
		return req.(*kmsg.OffsetCommitRequest).Generation == generation
	}})
	g.start()
	first.await("the rebalance", func() bool { return first.Status().Rebalances > 1 })
	if onRevoke.Hits() == 0 || commits()[0].Offset != 1 {
		t.Errorf("the revoke did not commit offset 1: got %+v", commits())
	}
}

func TestFailedRenewalDoesNotFailAStop(t *testing.T) {
	overProtocols(t, func(_ *testing.T, g *group) {
		g.send("a")
		member := g.start()
		g.awaitCommit(1)
		g.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
		member.stop()
		g.Log.Wait("could not renew")
	})
}

func TestUnprovenCheckpointIsRenewedAsItIs(t *testing.T) {
	overProtocols(t, func(t *testing.T, g *group) {
		g.send("a", "b", "c")
		metadata := g.inherit(&rebalance.Checkpoint{Horizon: 3, Runs: []checkpoint.Run{{From: 1, To: 2}}}, g.identity())
		g.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets, kmsg.Fetch}, Err: kerr.LeaderNotAvailable, Count: -1})
		commits := g.watchCommits()
		member := g.start()
		member.await("a renewal", func() bool { return len(commits()) > 0 })
		member.stop()
		if len(commits()) < 2 {
			t.Error("the stop did not renew the commit")
		}
		for _, c := range commits() {
			if c.Offset != 1 || *c.Metadata != metadata {
				t.Errorf("committed %d with %q, want 1 with %q", c.Offset, *c.Metadata, metadata)
			}
		}
	})
}

func TestPartitionThatNeverHadARecordIsNotSkippedAfterARestart(t *testing.T) {
	overProtocols(t, func(_ *testing.T, g *group) {
		first := g.start()
		first.awaitPartition()
		first.stop()
		g.send("while stopped")
		g.opts.Latest = true
		second := g.start()
		second.awaitPartition()
		g.send("after")
		second.wantValues("while stopped", "after")
	})
}
