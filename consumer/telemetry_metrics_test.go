package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func otelPartition(index int) string { return fmt.Sprint("messaging.destination.partition.id=", index) }

func otelHeldBy(gate <-chan struct{}) func(context.Context, message) error {
	return func(ctx context.Context, _ message) error { return wait(ctx, gate) }
}

func TestLagAgeAndSkewFollowABacklog(t *testing.T) {
	over(t, []mode{cooperative, kip848}, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		topic, gate := w.Topic(3), make(chan struct{})
		w.Produce(&kgo.Record{Topic: topic, Key: []byte("hot"), Timestamp: time.Now().Add(-time.Hour)})
		w.send(topic, 0, slices.Repeat([]string{"hot"}, 89)...)
		w.send(topic, 1, "a", "a", "a", "a", "a")
		w.send(topic, 2, "b", "b", "b", "b", "b")
		w.start(cfg, raw(topic, otelHeldBy(gate)))

		o.reaches("running_calls", 3)
		o.reaches("lag", 90, otelPartition(0), "messaging.destination.name="+topic, "messaging.consumer.group.name="+w.group)
		o.reaches("lag", 5, otelPartition(1))
		o.reaches("lag_skew", 18)
		o.reaches("hottest_key_share", 0.9)
		o.between("oldest_age", 3600, 3700, otelPartition(0))
		o.between("oldest_age", 0.001, 100, otelPartition(1))
		o.rises("rebalance.duration", "messaging.consumer.group.name="+w.group)

		close(gate)
		o.reaches("lag", 0)
		o.reaches("oldest_age", 0)
		o.reaches("lag_skew", 1)
	})
}

func TestLoadGaugesRiseAndFall(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		cfg.StuckAfter, cfg.Concurrency = 50*time.Millisecond, 7
		topic, gate := w.Topic(1), make(chan struct{})
		w.send(topic, 0, "a", "b")
		m := w.start(cfg, raw(topic, otelHeldBy(gate)))
		o.reaches("running_calls", 2)
		o.reaches("stuck_calls", 2)
		o.reaches("hottest_key_share", 0.5)
		o.rises("buffered")
		o.reaches("concurrency", 7)
		if err := m.SetConcurrency(3); err != nil {
			t.Fatal(err)
		}
		o.reaches("concurrency", 3)
		close(gate)
		for _, name := range []string{"running_calls", "stuck_calls", "buffered"} {
			o.reaches(name, 0)
		}
	})
}

func TestCountersStartAtZero(t *testing.T) {
	over(t, bothKinds, func(_ *testing.T, w *world) {
		cfg, o := w.otelConfig()
		w.start(cfg, raw(w.Topic(1), otelHeldBy(nil)))
		names := []string{"commit_failures", "checkpoint_overflows", "data_losses", "reread"}
		if w.mode == shared {
			names = []string{"share.renewals", "share.redeliveries", "share.ack_failures", "share.locks_lost"}
		}
		for _, name := range append(names, "retries", "dead_letters", "dropped", "cancelled_calls", "messaging.client.consumed.messages") {
			o.reaches(name, 0)
		}
	})
}

func otelRefuse(context.Context, message) error { return consumer.Permanent(errors.New("refused")) }

func TestDeadLettersCountAsSentMessages(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		topic := w.Topic(1)
		cfg.DeadLetter = consumer.DeadLetter{Topic: w.Topic(1)}
		w.send(topic, 0, "a")
		w.start(cfg, raw(topic, otelRefuse))
		o.reaches("dead_letters", 1)
		for _, name := range []string{"messaging.client.sent.messages", "messaging.client.operation.duration"} {
			if got, _ := o.read(name, "messaging.destination.name="+cfg.DeadLetter.Topic); got != 1 {
				t.Errorf("%s counts %v", name, got)
			}
		}
	})
}

// A service shuts its SDK down, which collects one last time, after Run has returned.
func TestCountsAreStillCollectedOnceAfterAStop(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		cfg.DrainTimeout, cfg.DeadLetter.Drop = 10*time.Millisecond, func(context.Context, consumer.Failure) error { return nil }
		refused, slow := w.Topic(1), w.Topic(1)
		w.send(refused, 0, "a")
		w.send(slow, 0, "a")
		m := w.start(cfg, raw(refused, otelRefuse), raw(slow, otelHeldBy(nil)))
		o.reaches("dropped", 1)
		o.reaches("running_calls", 1, "messaging.destination.name="+slow)
		m.cancel()
		_ = m.result() // whether a cancelled call spoils a stop is not the point here
		last := map[string]float64{}
		for _, s := range o.collect() {
			last[s.name] += s.value
		}
		if _, lag := last["lag"]; last["dropped"] != 1 || last["cancelled_calls"] != 1 || lag {
			t.Errorf("want the final counts and no partition's gauge, got %v", last)
		}
	})
}

func TestParkingIsMeasured(t *testing.T) {
	over(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		cfg, o := w.otelConfig()
		cfg.BufferBytes = 256 << 10
		topic, gate := w.Topic(1), make(chan struct{})
		for range 40 {
			w.send(topic, 0, slices.Repeat([]string{"stuck"}, 200)...)
		}
		w.start(cfg, raw(topic, func(context.Context, message) error {
			select {
			case <-gate:
				return nil
			default:
				return errors.New("not yet")
			}
		}))
		o.reaches("parked_keys", 1, otelPartition(0))
		close(gate)
		o.rises("reread")
		o.reaches("parked_keys", 0)
	})
}

func TestCommitFailuresAndOverflowsAreCounted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	cfg, o := w.otelConfig()
	topic, random, keys := w.Topic(1), rand.New(rand.NewPCG(1, 2)), make([]string, 6000)
	cfg.Retry.InitialWait, cfg.Retry.MaxWait = time.Minute, time.Minute
	for i := range keys {
		keys[i] = fmt.Sprint(random.IntN(2) == 0, i)
	}
	w.capCommitMetadata(20)
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed})
	w.send(topic, 0, keys...)
	w.start(cfg, raw(topic, func(_ context.Context, m message) error {
		if strings.HasPrefix(m.Key, "true") {
			return errors.New("not yet")
		}
		return nil
	}))
	o.rises("commit_failures")
	o.rises("checkpoint_overflows")
}

func TestDataLossIsCounted(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		topic := w.Topic(1)
		w.load(topic, 1, 1, 10)
		if err := w.Admin.CommitAllOffsets(testkafka.Context(t), w.group, kadm.Offsets{topic: {0: {Topic: topic, At: 1, LeaderEpoch: -1}}}); err != nil {
			t.Fatal(err)
		}
		w.trimTo(topic, 5)
		w.start(cfg, w.journal().handle(topic, nil))
		o.reaches("data_losses", 1)
	})
}

func TestShareRenewalsAndRedeliveriesAreCounted(t *testing.T) {
	w := shareWorld(t, false)
	cfg, o := w.otelConfig()
	cfg.Share.MaxHold = shortLock
	topic := w.Topic(1)
	w.send(topic, 0, "slow")
	w.start(cfg, raw(topic, func(ctx context.Context, m message) error {
		if m.Attempt > 1 {
			return nil
		}
		return wait(ctx, nil)
	}))
	o.rises("share.renewals")
	o.reaches("share.redeliveries", 1)
	o.reaches("messaging.process.duration", 1, "error.type=cancelled")
}

func TestShareRefusedRenewalsAndLostLocksAreCounted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shared, testkafka.Fake(t, kfake.BrokerConfigs(map[string]string{"group.share.record.lock.duration.ms": "1000"})))
	cfg, o := w.otelConfig()
	cfg.Concurrency = 1 // so that it renews in a request of its own
	topic := w.Topic(1)
	w.send(topic, 0, "slow")
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareAcknowledge}, Topic: topic, Err: kerr.InvalidRecordState})
	w.start(cfg, raw(topic, func(ctx context.Context, m message) error {
		if m.Attempt > 1 {
			return nil
		}
		return wait(ctx, nil)
	}))
	o.rises("share.ack_failures")
	o.rises("share.locks_lost")
}

// It is not parallel, because it reads the heap.
func TestSeriesAndHeapLevelOffAndLeaveWithTheirPartition(t *testing.T) {
	w := newWorld(t, eager, testkafka.Fake(t))
	cfg, o := w.otelConfig()
	cfg.Cluster.TracerProvider = nil // whose recorder keeps every span
	cfg.Rebalance.CommitInterval, cfg.Rebalance.HeartbeatInterval, cfg.Retry.InitialWait = time.Millisecond, 10*time.Millisecond, time.Millisecond
	const partitions, commitsPerRound, rounds = 4, 200, 10
	committed := make(chan struct{}, 1)
	w.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		select {
		case committed <- struct{}{}:
		default:
		}
		return nil, nil, false
	})
	topic := w.Topic(partitions)
	handler := raw(topic, func(_ context.Context, m message) error {
		if m.Attempt == 1 {
			return fmt.Errorf("failure %d of partition %d", m.Offset, m.Partition)
		}
		return nil
	})
	a := w.start(cfg, handler)
	var series []int
	var heap []int64
	sent := 0
	for round := range rounds {
		a.owns(partitions)
		for ; sent < (round+1)*commitsPerRound; sent++ {
			// Not w.send, which leaves a context on the heap for each call.
			record := &kgo.Record{Topic: topic, Partition: int32(sent % partitions), Key: fmt.Append(nil, "key-", sent)}
			if err := w.Client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
				t.Fatal(err)
			}
			await(t, "a commit", committed)
		}
		o.reaches("finished", float64(sent))
		o.reaches("lag", 0)
		series = append(series, len(o.collect()))
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&memory)
		heap = append(heap, int64(memory.HeapAlloc))

		other := w.config()
		other.Rebalance = cfg.Rebalance
		b := w.start(other, handler)
		b.owns(partitions / 2)
		a.owns(partitions / 2)
		o.reaches("parked_keys", 0)
		for _, moved := range b.Status().Topics[0].Partitions {
			for _, s := range o.collect() {
				if s.labels.has(otelPartition(int(moved.Index))) {
					t.Fatalf("%v outlived its partition", s)
				}
			}
		}
		b.stop()
		b.Consumer = nil // or the test's clean-up would keep it on the heap
	}
	o.between("rebalance.duration", 2*rounds, 1000)
	if slices.Max(series) != series[0] {
		t.Errorf("the series grew: %v", series)
	}
	// The embedded broker's records are on this heap too.
	if grown := heap[rounds-1] - heap[1]; grown > 2<<20 {
		t.Errorf("the heap grew by %d bytes: %v", grown, heap)
	}
}
