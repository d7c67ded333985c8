package consumer_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestPartitionsAddedToALatestGroupAreReadFromTheirStart(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.send(topic, 0, "old")
		cfg := w.config()
		cfg.Start = consumer.Latest()
		w.start(cfg, j.handle(topic, nil)).owns(1)
		if added, err := w.Admin.CreatePartitions(testkafka.Context(t), 2, topic); err != nil || added.Error() != nil {
			t.Fatal(err, added.Error())
		}
		w.awaitFreshTopic(topic, 3)
		w.load(topic, 3, 3, 9)
		j.exactlyOnce(9)
	})
}

// awaitFreshTopic makes the test's own client forget what it knew of a topic.
func (w *world) awaitFreshTopic(topic string, partitions int) {
	w.t.Helper()
	testkafka.Eventually(w.t, "every broker to know the topic", func() bool {
		for _, broker := range w.Client.DiscoveredBrokers() {
			req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
			if resp, err := req.RequestWith(w.t.Context(), broker); err != nil || len(resp.Topics[0].Partitions) != partitions {
				return false
			}
		}
		return true
	})
	w.Client.PurgeTopicsFromClient(topic)
}

func TestDeployChangesTheSubscribedTopics(t *testing.T) {
	overAtOnce(t, groupModes, func(_ *testing.T, w *world) {
		dropped, kept, added, j := w.Topic(2), w.Topic(2), w.Topic(2), w.journal()
		w.load(dropped, 2, 2, 2)
		w.sendAroundHeld(kept, 2)
		w.load(added, 2, 2, 2)
		old := w.start(w.config(), j.handle(dropped, nil), j.handle(kept, refuseHeld))
		j.await(2 + 2*besideHeld)
		next := w.start(w.config(), j.handle(kept, nil), j.handle(added, nil))
		w.awaitCommit(added, 0, 1)
		w.awaitCommit(added, 1, 1)
		old.stop()
		next.owns(4)
		j.exactlyOnce(4 + 2*aroundHeld)
	})
}

func (w *world) trimTo(topic string, offset int64) {
	w.t.Helper()
	trimmed, err := w.Admin.DeleteRecords(testkafka.Context(w.t), kadm.Offsets{topic: {0: {Topic: topic, At: offset}}})
	if err != nil || trimmed.Error() != nil {
		w.t.Fatal(err, trimmed.Error())
	}
}

// stopAroundHeld leaves a commit at offset 1, with a checkpoint up to aroundHeld.
func (w *world) stopAroundHeld(topic string, j *journal) {
	w.t.Helper()
	before := len(j.messages())
	w.sendAroundHeld(topic, 1)
	m := w.start(w.config(), j.handle(topic, refuseHeld))
	j.await(before + besideHeld)
	m.stop()
}

func TestTrimmedRecordsAreReportedAndTheRestHandled(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.stopAroundHeld(topic, j)
		w.send(topic, 0, "new")
		w.trimTo(topic, 2)
		m := w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, aroundHeld+1)
		j.exactlyOnce(aroundHeld) // all but the one at offset 1
		w.Log.Wait("data loss", topic, "from=1", "to=2")
		if n := m.Status().DataLosses; n != 1 {
			t.Errorf("%d data losses were counted", n)
		}
	})
}

func TestQuietTopicThatWasEmptiedIsReportedAndShowsNoLag(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.stopAroundHeld(topic, j)
		w.trimTo(topic, aroundHeld)
		m := w.start(w.config(), j.handle(topic, nil))
		w.Log.Wait("data loss", topic)
		w.awaitCommit(topic, 0, aroundHeld)
		m.awaitNoLag()
	})
}

func (w *world) recreate(topic string, partitions int) {
	w.t.Helper()
	ctx := testkafka.Context(w.t)
	if _, err := w.Admin.DeleteTopic(ctx, topic); err != nil {
		w.t.Fatal(err)
	}
	if _, err := w.Admin.CreateTopic(ctx, int32(partitions), -1, nil, topic); err != nil {
		w.t.Fatal(err)
	}
	w.awaitFreshTopic(topic, partitions)
}

func TestRunningMemberFollowsARecreatedTopic(t *testing.T) {
	overAtOnce(t, groupModes, func(_ *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.sendAroundHeld(topic, 1)
		w.start(w.config(), raw(topic, func(ctx context.Context, m message) error {
			if strings.HasPrefix(m.Key, "key-") {
				j.note(m)
				return nil
			}
			return refuseHeld(ctx, m)
		}))
		w.awaitHorizon(topic, 0, aroundHeld)
		w.recreate(topic, 2)
		w.load(topic, 2, 4, 20)
		w.awaitCommit(topic, 0, 10)
		j.exactlyOnce(20)
		w.Log.Wait("deleted and created again", topic)
	})
}

func TestCommitFromAnEarlierTopicOfTheSameNameHidesNothing(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.stopAroundHeld(topic, w.journal())
		offset, metadata := w.committed(topic, 0)
		w.recreate(topic, 1)
		w.load(topic, 1, 4, 10)
		w.commitAsOperator(topic, offset, metadata) // as a member's last commit might
		w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 10)
		j.exactlyOnce(10)
	})
}

// commitCheckpoint commits done as a member would have.
func (w *world) commitCheckpoint(topic string, done *checkpoint.Checkpoint) {
	w.t.Helper()
	found, err := client.Check(testkafka.Context(w.t), w.Client, topic)
	if err != nil {
		w.t.Fatal(err)
	}
	done.Normalize()
	metadata, _ := checkpoint.Encode(done, checkpoint.LogOf(found[topic].ClusterID, found[topic].ID), checkpoint.MaxSize)
	w.commitAsOperator(topic, done.Offset(), metadata)
}

func TestRecordsThatReplacedTruncatedOnesAreNotSkipped(t *testing.T) {
	overFakesAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.load(topic, 1, 4, 4)
		if err := w.Fake.MoveTopicPartition(topic, 0, (w.Fake.LeaderFor(topic, 0)+1)%3); err != nil {
			t.Fatal(err)
		}
		w.load(topic, 1, 4, 6)
		// The last owner had read to offset 8 from the first leader, who then lost 4 of them.
		w.commitCheckpoint(topic, &checkpoint.Checkpoint{Horizon: 8, Runs: []checkpoint.Run{{From: 1, To: 2}}})
		w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 10)
		j.exactlyOnce(1 + 6)
	})
}

func TestCommitAboveWhatItsOwnerReadIsCheckedForTruncation(t *testing.T) {
	overFakesAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.load(topic, 1, 4, 4)
		if err := w.Fake.MoveTopicPartition(topic, 0, (w.Fake.LeaderFor(topic, 0)+1)%3); err != nil {
			t.Fatal(err)
		}
		w.load(topic, 1, 4, 6)
		// The last owner finished what it inherited, and stopped before it met the new leader's records.
		w.commitCheckpoint(topic, &checkpoint.Checkpoint{Horizon: 8})
		w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 10)
		j.exactlyOnce(6)
	})
}

func TestRunningMemberReadsATruncatedLogAgain(t *testing.T) {
	overFakesAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.load(topic, 1, 10, 10)
		m := w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 10)
		w.Fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
			resp.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 6}}}}
			return resp, nil, true
		})
		if err := w.Fake.MoveTopicPartition(topic, 0, (w.Fake.LeaderFor(topic, 0)+1)%3); err != nil {
			t.Fatal(err)
		}
		w.Log.Wait("data loss", topic, "from=6")
		w.send(topic, 0, "new")
		w.awaitCommit(topic, 0, 11)
		var again []int64
		for _, m := range j.messages()[10:] {
			again = append(again, m.Offset)
		}
		if slices.Sort(again); !slices.Equal(again, []int64{6, 7, 8, 9, 10}) || m.Status().DataLosses != 1 {
			t.Errorf("handled offsets %v, and counted %d data losses", again, m.Status().DataLosses)
		}
	})
}

func TestTopicCreatedJustAfterTheStartIsConsumed(t *testing.T) {
	overFakesAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, j := testkafka.Name("late"), w.journal()
		asked := w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: topic, Observe: true, Count: -1})
		w.start(w.config(), j.handle(topic, nil))
		if err := asked.Wait(testkafka.Context(t), 1); err != nil {
			t.Fatal(err)
		}
		w.Create(topic, 1)
		w.send(topic, 0, "a")
		j.exactlyOnce(1)
	})
}

func TestUnreadableCommitIsAskedForAgain(t *testing.T) {
	overFakesAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		w.load(topic, 2, 2, 4)
		fault := w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Topic: topic, Partitions: []int32{1}, Err: kerr.UnknownServerError})
		w.start(w.config(), j.handle(topic, nil))
		j.exactlyOnce(4)
		if fault.Hits() != 1 {
			t.Error("the fault was not injected")
		}
	})
}

func TestDeletedTopicIsReportedAndTheOthersGoOn(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		deleted, kept, j := w.Topic(1), w.Topic(1), w.journal()
		w.send(deleted, 0, "a")
		cfg := w.config()
		cfg.Rebalance.CommitInterval = time.Hour // so that there is progress left to commit
		m := w.start(cfg, j.handle(deleted, nil), j.handle(kept, nil))
		j.await(1)
		if _, err := w.Admin.DeleteTopic(testkafka.Context(t), deleted); err != nil {
			t.Fatal(err)
		}
		w.Log.Wait(deleted, "does not exist")
		w.send(kept, 0, "a")
		j.exactlyOnce(2)
		m.stop()
		w.awaitCommit(kept, 0, 1)
	})
}
