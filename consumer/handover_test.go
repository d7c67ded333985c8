package consumer_test

import (
	"context"
	"fmt"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

func TestRollingRestartUnderLoadRepeatsNothing(t *testing.T) {
	over(t, groupModes, func(_ *testing.T, w *world) {
		const partitions, rounds, each = 6, 4, 3000
		topic, j := w.Topic(partitions), w.journal()
		uneven := j.handle(topic, func(_ context.Context, m message) error {
			time.Sleep(time.Duration(m.Offset%7*m.Offset%5) * time.Millisecond) // the work
			return nil
		})
		cfg := w.config()
		cfg.Concurrency = 8
		old := w.start(cfg, uneven)
		for range rounds {
			w.load(topic, partitions, 40, each)
			next := w.start(cfg, uneven)
			next.owns(partitions / 2)
			old.stop()
			old = next
		}
		j.exactlyOnce(rounds * each)
	})
}

func TestCallsThatEndWithinTheDrainAreNotRepeated(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		for p := range 2 {
			w.send(topic, p, "held", "slow", "a", "slow", "b")
		}
		gate := make(chan struct{})
		a := w.start(w.config(), j.handle(topic, func(ctx context.Context, m message) error {
			if m.Key == "slow" {
				return wait(ctx, gate)
			}
			return refuseHeld(ctx, m)
		}))
		j.await(4)
		b := w.start(w.config(), j.handle(topic, nil))
		testkafka.Eventually(t, "the second member to join", func() bool { return len(w.groupMemberIDs()) == 2 })
		time.AfterFunc(700*time.Millisecond, func() { close(gate) }) // the calls outlast the news of the rebalance
		b.owns(1)
		a.stop()
		j.exactlyOnce(10)
		if n := a.Status().CancelledCalls; n != 0 {
			t.Errorf("%d calls were cancelled", n)
		}
	})
}

func TestHandoverWaitsForNeitherTheQueueNorARetry(t *testing.T) {
	over(t, groupModes, func(_ *testing.T, w *world) {
		const queued = 5000
		topic, j := w.Topic(2), w.journal()
		w.sendAroundHeld(topic, 2)
		cfg := w.config()
		cfg.Concurrency, cfg.DrainTimeout = 2, time.Hour
		a := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			time.Sleep(50 * time.Millisecond) // the work: its queue would outlast the test's patience
			return refuseHeld(ctx, m)
		}))
		j.await(2 * besideHeld)
		w.load(topic, 2, 100, 2*queued)
		j.await(2*besideHeld + 2)
		b := w.start(w.config(), j.handle(topic, nil))
		b.owns(1)
		j.await(queued)
		a.stop()
		j.exactlyOnce(2 * (aroundHeld + queued))
	})
}

func TestPartitionsThatStayAreHandledDuringADrain(t *testing.T) {
	overAtOnce(t, []mode{cooperative, kip848}, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		w.sendAroundHeld(topic, 2)
		leaving, gate := make(chan int32, 2), make(chan struct{})
		cfg := w.config()
		cfg.Rebalance.OnRevoked = func(ctx context.Context, e rebalance.Event) error {
			leaving <- e.Partitions[0].Index
			return wait(ctx, gate)
		}
		a := w.start(cfg, j.handle(topic, refuseHeld))
		j.await(2 * besideHeld)
		w.start(w.config(), j.handle(topic, nil))
		moving := int(await(t, "OnRevoked", leaving))
		w.send(topic, moving, "early")
		w.send(topic, 1-moving, "stays")
		w.awaitHandled(j, "stays")
		if n := j.count(); n != 2*besideHeld+1 {
			t.Errorf("%d records are done: the moving partition was worked on during OnRevoked", n)
		}
		close(gate)
		w.awaitHandled(j, "early")
		a.stop()
		j.exactlyOnce(2*aroundHeld + 2)
	})
}

func (w *world) awaitHandled(j *journal, key string) {
	w.t.Helper()
	testkafka.Eventually(w.t, "key "+key+" to be handled", func() bool {
		for _, m := range j.messages() {
			if m.Key == key {
				return true
			}
		}
		return false
	})
}

func TestCallThatIgnoresCancellationHoldsItsKeyWhenThePartitionReturns(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		for p := range 2 {
			w.send(topic, p, "held", "a", "held")
		}
		cfg := w.config()
		cfg.Rebalance.DrainTimeout = 20 * time.Millisecond
		gate := make(chan struct{})
		var calls atomic.Int32
		a := w.start(cfg, j.handle(topic, func(_ context.Context, m message) error {
			if m.Key == "held" {
				calls.Add(1)
				<-gate
			}
			return nil
		}))
		j.await(2)
		b := w.start(w.config(), raw(topic, refuseHeld))
		b.owns(1)
		b.stop()
		a.owns(2)
		w.send(topic, 0, "b")
		w.send(topic, 1, "b")
		j.await(4)
		if n := calls.Load(); n != 2 {
			t.Errorf("%d calls have started for the held keys, want the first of each", n)
		}
		close(gate)
		w.awaitCommit(topic, 0, 4)
		w.awaitCommit(topic, 1, 4)
		if got, want := int64(calls.Load()), 4+a.Status().CancelledCalls; got != want || want == 4 {
			t.Errorf("got %d calls for the held keys, want %d: a cancelled call is repeated, though it returned nil", got, want)
		}
	})
}

func TestCallThatEndsAfterItsPartitionMovedCommitsNothing(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		for p := range 2 {
			w.send(topic, p, "deaf", "a")
		}
		cfg := w.config()
		cfg.Rebalance.DrainTimeout = 20 * time.Millisecond
		gate := make(chan struct{})
		a := w.start(cfg, raw(topic, func(_ context.Context, m message) error {
			if m.Key == "deaf" {
				<-gate
			} else {
				j.note(m)
			}
			return nil
		}))
		j.await(2)
		b := w.start(w.config(), j.handle(topic, refuseHeld))
		b.owns(1)
		a.owns(1)
		stays := int(a.Status().Topics[0].Partitions[0].Index)
		moved := 1 - stays
		w.send(topic, moved, "b", "held", "c")
		w.awaitHorizon(topic, moved, 5)
		w.awaitCommit(topic, moved, 3)
		progress := func() (int64, *checkpoint.Checkpoint) {
			offset, metadata := w.committed(topic, moved)
			done, _ := checkpoint.Decode(metadata, offset)
			if done != nil {
				done.Notes = nil // which the owner changes when an eager rebalance stops it
			}
			return offset, done
		}
		_, before := progress()

		close(gate)
		w.awaitCommit(topic, stays, 2)
		a.stop()
		if offset, now := progress(); offset != 3 || now == nil || !reflect.DeepEqual(now, before) {
			t.Errorf("the commit is %d %+v, want 3 %+v", offset, now, before)
		}
	})
}

func TestCommitsRefusedMidRebalanceAreMadeAgain(t *testing.T) {
	overFakesAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		refuse := func(err *kerr.Error) *kfake.FaultHandle {
			return w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: err, Count: 3})
		}
		a := w.start(w.config(), j.handle(topic, nil))
		for i, err := range []*kerr.Error{kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.StaleMemberEpoch} {
			fault := refuse(err)
			w.send(topic, 0, "first")
			w.awaitCommit(topic, 0, int64(i+1))
			if fault.Hits() != 3 {
				t.Errorf("%v was injected %d times", err, fault.Hits())
			}
		}
		a.stop()

		cfg := w.config()
		cfg.Rebalance.CommitInterval = time.Hour
		b := w.start(cfg, j.handle(topic, refuseHeld))
		w.sendAroundHeld(topic, 1)
		j.await(3 + besideHeld)
		refuse(kerr.RebalanceInProgress)
		b.stop()
		w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 3+aroundHeld)
		j.exactlyOnce(3 + aroundHeld)
	})
}

func TestMembersThatStartTogetherAllWork(t *testing.T) {
	over(t, groupModes, func(t *testing.T, w *world) {
		const partitions = 64
		topic, j := w.Topic(partitions), w.journal()
		w.load(topic, partitions, partitions, 4*partitions)
		var members []*member
		for i := range 3 {
			members = append(members, w.start(w.config(), j.handle(topic, nil)))
			time.Sleep(time.Duration(i) * 15 * time.Millisecond) // a moment apart
		}
		testkafka.Eventually(t, "an even split", func() bool {
			total := 0
			for _, m := range members {
				n := len(m.Status().Topics[0].Partitions)
				if total += n; n < partitions/3 {
					return false
				}
			}
			return total == partitions
		})
		w.load(topic, partitions, partitions, partitions)
		j.exactlyOnce(5 * partitions)
		for i, m := range members {
			testkafka.Eventually(t, fmt.Sprintf("member %d to have worked", i), func() bool { return m.Status().Topics[0].Finished > 0 })
		}
	})
}
