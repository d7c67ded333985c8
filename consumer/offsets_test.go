package consumer_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestQuietPartitionIsHandedOverAgainAndAgain(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.send(topic, 0, "a", "held-2", "b", "held-0", "held-3", "c", "held-1", "d")
		for round, want := range []int64{1, 1, 1, 4, 8} {
			m := w.start(w.config(), j.handle(topic, func(ctx context.Context, m message) error {
				if m.Key == fmt.Sprint("held-", round-1) {
					return nil
				}
				return refuseHeld(ctx, m)
			}))
			j.await(4 + round)
			m.stop()
			if got, _ := w.committed(topic, 0); got != want {
				t.Errorf("round %d committed %d, want %d", round, got, want)
			}
		}
		j.exactlyOnce(8)
	})
}

func (w *world) capCommitMetadata(limit int) {
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1, When: func(req kmsg.Request) bool {
		return len(*req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata) > limit
	}})
}

func TestCheckpointTooLargeForACommitIsHandedOverWhole(t *testing.T) {
	t.Parallel()
	many := 100_000
	if testing.Short() { // under the race detector, that many can starve the broker in this process past a commit's time limit
		many = 15_000
	}
	for _, c := range []struct{ limit, keys int }{{4096, many}, {200, 3000}, {0, 3000}} {
		t.Run(strconv.Itoa(c.limit), func(t *testing.T) {
			connect := testkafka.Fake
			if c.limit == checkpoint.MaxSize {
				connect = testkafka.New // a real broker's own limit
			}
			w := newWorld(t, cooperative, connect(t))
			if w.Fake != nil {
				w.capCommitMetadata(c.limit)
			}
			const firstHeld = 10
			topic, random, free := w.Topic(1), rand.New(rand.NewPCG(1, 2)), 0
			keys := make([]string, c.keys)
			for i := range keys {
				if keys[i] = strconv.Itoa(i); i == firstHeld || i > firstHeld && random.IntN(3) == 0 {
					keys[i] = "held-" + keys[i]
				} else {
					free++
				}
			}
			w.send(topic, 0, keys...)
			done := make([]atomic.Bool, c.keys)
			var finished atomic.Int64
			a := w.start(w.config(), raw(topic, func(ctx context.Context, m message) error {
				err := refuseHeld(ctx, m)
				if err == nil {
					done[m.Offset].Store(true)
					finished.Add(1)
				}
				return err
			}))
			testkafka.Eventually(t, "the free keys to be done", func() bool { return finished.Load() == int64(free) })
			if held, each := c.keys-free, int64(1<<10); a.Status().BufferedBytes > int64(held)*each+1<<20 {
				t.Errorf("%d waiting records hold %d bytes", held, a.Status().BufferedBytes)
			}
			a.stop()
			if offset, metadata := w.committed(topic, 0); offset != firstHeld || len(metadata) > c.limit || len(metadata) < c.limit/2 {
				t.Errorf("committed %d with %d bytes of metadata", offset, len(metadata))
			}
			noPointer := c.limit == 0
			if (a.Status().CheckpointOverflows > 0) != noPointer || (w.Log.Count("checkpoint did not fit") > 0) != noPointer {
				t.Error("an overflow should be counted and logged if, and only if, the commit has no room for a pointer")
			}

			w.start(w.config(), raw(topic, func(_ context.Context, m message) error {
				if done[m.Offset].Swap(true) && !noPointer {
					t.Errorf("offset %d was repeated", m.Offset)
				}
				return nil
			}))
			w.awaitCommit(topic, 0, int64(c.keys))
			for offset := range done {
				if !done[offset].Load() {
					t.Fatalf("offset %d was skipped", offset)
				}
			}
		})
	}
}

func TestCheckpointPastTheLogEndIsIgnored(t *testing.T) {
	overAtOnce(t, []mode{cooperative, kip848}, func(_ *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.load(topic, 1, 5, 10)
		w.commitCheckpoint(topic, &checkpoint.Checkpoint{Horizon: 1000, Runs: []checkpoint.Run{{From: 2, To: 3}}})
		w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 10)
		w.load(topic, 1, 5, 10)
		j.exactlyOnce(18)
	})
}

func TestOffsetPastTheLogEndIsReportedAndHidesNothing(t *testing.T) {
	overAtOnce(t, []mode{cooperative, kip848}, func(_ *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.load(topic, 1, 5, 10)
		w.commitAsOperator(topic, 1000, "")
		w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 10)
		j.exactlyOnce(10)
		w.Log.Wait("data loss", topic)
	})
}

func TestOffsetResetReplaysEverythingAfterIt(t *testing.T) {
	t.Parallel()
	type reset struct {
		offset        int64
		keepsMetadata bool
	}
	eachAtOnce(t, []reset{{0, false}, {1, false}, {0, true}, {2, true}}, func(t *testing.T, r reset) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, j := w.Topic(1), w.journal()
		w.stopAroundHeld(topic, w.journal())
		_, metadata := w.committed(topic, 0)
		if !r.keepsMetadata {
			metadata = ""
		}
		w.commitAsOperator(topic, r.offset, metadata)
		w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, aroundHeld)
		j.exactlyOnce(aroundHeld - int(r.offset))
	})
}

func TestChangeOfOrderingSkipsNothing(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []consumer.Ordering{consumer.ByPartition, consumer.Unordered}, func(t *testing.T, next consumer.Ordering) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, j := w.Topic(1), w.journal()
		w.send(topic, 0, slices.Repeat([]string{"held", "free"}, 20)...) // long enough to be written by key
		a := w.start(w.config(), j.handle(topic, refuseHeld))
		j.await(20)
		a.stop()
		cfg := w.config()
		cfg.Ordering, cfg.Concurrency = next, 1
		w.start(cfg, j.handle(topic, nil))
		w.awaitCommit(topic, 0, 40)
		j.exactlyOnce(40)
	})
}

func TestTransactionsLeaveNoLagAndAbortedRecordsAreNotHandled(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j, ctx := w.Topic(1), w.journal(), testkafka.Context(t)
		cl, err := client.New(w.Cluster.Cluster, nil, kgo.TransactionalID(testkafka.Name("txn")), kgo.DefaultProduceTopic(topic))
		if err != nil {
			t.Fatal(err)
		}
		defer cl.Close()
		transact := func(key string, end kgo.TransactionEndTry) {
			t.Helper()
			err := cmp.Or(cl.BeginTransaction(), cl.ProduceSync(ctx, kgo.KeyStringRecord(key, "v"), kgo.KeyStringRecord(key, "v")).FirstErr(), cl.EndTransaction(ctx, end))
			if err != nil {
				t.Fatal(err)
			}
		}
		transact("aborted", kgo.TryAbort)
		transact("committed", kgo.TryCommit)
		m := w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 6)
		transact("aborted", kgo.TryAbort)
		w.awaitCommit(topic, 0, 9)
		m.awaitNoLag()
		j.exactlyOnce(2)
		if key := j.messages()[0].Key; key != "committed" {
			t.Errorf("handled key %q", key)
		}
	})
}

func TestCompactionGapsHoldNoCommitBack(t *testing.T) {
	overFakesAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, j := w.Topic(1, "cleanup.policy=compact"), w.journal()
		w.stopAroundHeld(topic, j)
		for _, key := range []string{"held", "x", "x", "held", "y"} {
			w.send(topic, 0, key)
		}
		w.Fake.Compact() // takes the committed record, and the other that the checkpoint holds
		m := w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, aroundHeld+5)
		m.awaitNoLag()
		j.exactlyOnce(besideHeld + 3)
		if n := m.Status().DataLosses; n != 0 {
			t.Errorf("compaction was counted as %d data losses", n)
		}
	})
}
