package consumer_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

func TestHooksRunInOrderAroundTheCalls(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic := w.Topic(1)
		w.send(topic, 0, "a")
		var mu sync.Mutex
		var steps []string
		step := func(name string) {
			mu.Lock()
			defer mu.Unlock()
			steps = append(steps, name)
		}
		settled, started, gate := make(chan struct{}, 10), make(chan struct{}), make(chan struct{})
		cfg := w.config()
		cfg.Rebalance.OnAssigned = func(context.Context, rebalance.Event) error {
			time.Sleep(100 * time.Millisecond) // the work, during which a call could wrongly start
			step("assigned")
			return nil
		}
		cfg.Rebalance.OnRevoked = func(context.Context, rebalance.Event) error {
			step("revoked")
			if offset, _ := w.committed(topic, 0); offset > 0 {
				t.Error("the last commit came before OnRevoked")
			}
			return nil
		}
		cfg.Rebalance.OnLost = func(context.Context, rebalance.Event) error { return errors.New("nothing was lost") }
		cfg.Rebalance.OnSettled = func(_ context.Context, e rebalance.Event) error {
			if e.Stopping {
				step("settled")
			}
			settled <- struct{}{}
			return nil
		}
		m := w.start(cfg, raw(topic, func(ctx context.Context, _ message) error {
			step("started")
			close(started)
			defer step("ended")
			return wait(ctx, gate)
		}))
		await(t, "OnSettled", settled)
		await(t, "the call", started)
		m.cancel()
		time.AfterFunc(200*time.Millisecond, func() { close(gate) }) // the call runs into the drain
		m.stop()
		if want := []string{"assigned", "started", "ended", "revoked", "settled"}; !slices.Equal(steps, want) {
			t.Errorf("got %q, want %q", steps, want)
		}
		w.awaitCommit(topic, 0, 1)
	})
}

func TestHooksTellWhatARevokeAndAStopDid(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		const revokeDrain = 600 * time.Millisecond
		topic, j := w.Topic(2), w.journal()
		w.sendAroundHeld(topic, 2)
		cfg := w.config()
		cfg.DrainTimeout, cfg.Rebalance.DrainTimeout = 10*time.Millisecond, revokeDrain
		var assigned, revoked, settled, received <-chan rebalance.Event
		cfg.Rebalance.OnAssigned, assigned = hookEvents()
		cfg.Rebalance.OnRevoked, revoked = hookEvents()
		cfg.Rebalance.OnSettled, settled = hookEvents()
		causes := make(chan error, 10)
		var holding atomic.Int32
		a := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			if m.Key == "held" {
				holding.Add(1)
				defer holding.Add(-1)
				causes <- wait(ctx, nil)
				return ctx.Err()
			}
			return nil
		}))
		both := []rebalance.Partition{{Topic: topic}, {Topic: topic, Index: 1}}
		if e := await(t, "OnAssigned", assigned); !slices.Equal(e.Partitions, both) || len(e.Offsets) != 0 || e.Stopping {
			t.Errorf("OnAssigned got %+v", e)
		}
		j.await(2 * besideHeld)

		next := w.config()
		next.Rebalance.OnAssigned, received = hookEvents()
		b := w.start(next, j.handle(topic, nil))
		moved, want := await(t, "OnRevoked", revoked), 1
		if w.mode == eager {
			want = 2
		}
		if len(moved.Partitions) != want || moved.Cancelled != want || len(moved.Offsets) != want || moved.Offsets[moved.Partitions[0]] != 1 ||
			moved.Drain < revokeDrain || moved.Elapsed < moved.Drain || moved.Stopping {
			t.Errorf("OnRevoked got %+v", moved)
		}
		for range want {
			if cause := await(t, "a cancellation", causes); !errors.Is(cause, rebalance.ErrRevoked) {
				t.Errorf("a revoke cancelled a call with %v", cause)
			}
		}
		e := await(t, "OnSettled", settled)
		for e.Cancelled == 0 {
			e = await(t, "the revoke's OnSettled", settled)
		}
		if len(e.Partitions) != 1 || e.Cancelled != want || !maps.Equal(e.Offsets, moved.Offsets) || e.Drain != moved.Drain || e.Elapsed < moved.Elapsed {
			t.Errorf("OnSettled got %+v after %+v", e, moved)
		}
		if e := await(t, "the new owner's OnAssigned", received); len(e.Partitions) != 1 || e.Offsets[e.Partitions[0]] != 1 {
			t.Errorf("the new owner's OnAssigned got %+v", e)
		}

		testkafka.Eventually(t, "a call for the partition that stayed", func() bool { return holding.Load() == 1 })
		a.stop()
		if e, cause := <-revoked, <-causes; !e.Stopping || e.Cancelled != 1 || !errors.Is(cause, rebalance.ErrStopping) {
			t.Errorf("on a stop, OnRevoked got %+v, and the call %v", e, cause)
		}
		if n := a.Status().CancelledCalls; n != int64(want)+1 || w.Log.Count("calls were cancelled") != 2 {
			t.Errorf("%d cancelled calls were counted, in %d log lines", n, w.Log.Count("calls were cancelled"))
		}
		b.owns(2)
		j.exactlyOnce(2 * aroundHeld)
	})
}

func TestFailedHookStopsTheMemberAndLosesNothing(t *testing.T) {
	t.Parallel()
	type failure struct{ hook, how string }
	var failures []failure
	for _, hook := range []string{"OnAssigned", "OnRevoked", "OnSettled"} {
		failures = append(failures, failure{hook, "broken"}, failure{hook, "panic"}, failure{hook, "HookTimeout"})
	}
	eachAtOnce(t, failures, func(t *testing.T, f failure) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, j := w.Topic(2), w.journal()
		w.sendAroundHeld(topic, 2)
		broken := errors.New("broken")
		hook := func(context.Context, rebalance.Event) error {
			switch {
			case f.hook == "OnSettled" && j.count() < 2*besideHeld:
				return nil
			case f.how == "panic":
				panic("out of range")
			case f.how == "HookTimeout":
				<-t.Context().Done()
			}
			return broken
		}
		cfg := w.config()
		cfg.Rebalance.CommitInterval = time.Hour
		if f.how == "HookTimeout" {
			cfg.Rebalance.HookTimeout = 300 * time.Millisecond
		}
		*map[string]*rebalance.Hook{
			"OnAssigned": &cfg.Rebalance.OnAssigned, "OnRevoked": &cfg.Rebalance.OnRevoked, "OnSettled": &cfg.Rebalance.OnSettled,
		}[f.hook] = hook
		a := w.start(cfg, j.handle(topic, refuseHeld))
		if f.hook != "OnAssigned" {
			j.await(2 * besideHeld)
			w.start(w.config(), j.handle(topic, nil))
		}
		err := a.result()
		wantErrorNaming(t, err, f.hook, f.how)
		if f.how == "broken" && !errors.Is(err, broken) {
			t.Errorf("%v does not wrap the hook's error", err)
		}
		if f.hook == "OnAssigned" {
			if j.count() != 0 {
				t.Error("the partitions were started")
			}
			w.start(w.config(), j.handle(topic, nil))
		}
		j.exactlyOnce(2 * aroundHeld)
	})
}

func TestRebalanceDuringASlowOnAssignedKeepsTheHooksPaired(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(4), w.journal()
		w.sendAroundHeld(topic, 4)
		owned, entered, gate := map[rebalance.Partition]bool{}, make(chan struct{}, 10), make(chan struct{})
		mark := func(e rebalance.Event, now bool) {
			for _, p := range e.Partitions {
				if owned[p] == now {
					t.Errorf("a hook said twice in a row that ownership of %v is %v", p, now)
				}
				owned[p] = now
			}
		}
		cfg := w.config()
		cfg.Rebalance.OnAssigned = func(ctx context.Context, e rebalance.Event) error {
			mark(e, true)
			entered <- struct{}{}
			return wait(ctx, gate)
		}
		cfg.Rebalance.OnRevoked = func(_ context.Context, e rebalance.Event) error {
			mark(e, false)
			return nil
		}
		a := w.start(cfg, j.handle(topic, refuseHeld))
		await(t, "OnAssigned", entered)
		b := w.start(w.config(), j.handle(topic, nil))
		testkafka.Eventually(t, "the second member to join", func() bool { return len(w.groupMemberIDs()) == 2 })
		time.AfterFunc(500*time.Millisecond, func() { close(gate) }) // the hook outlasts the news of the rebalance
		b.owns(2)
		j.await(2*aroundHeld + 2*besideHeld)
		a.stop()
		j.exactlyOnce(4 * aroundHeld)
		if slices.Contains(slices.Collect(maps.Values(owned)), true) {
			t.Errorf("not every partition was revoked: %v", owned)
		}
	})
}

func TestMemberWithNoPartitionsSettles(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic := w.Topic(1)
		cfg := w.config()
		var settled <-chan rebalance.Event
		cfg.Rebalance.OnSettled, settled = hookEvents()
		a, b := w.start(cfg, raw(topic, refuseHeld)), w.start(cfg, raw(topic, refuseHeld))
		for len(await(t, "OnSettled with no partitions", settled).Partitions) > 0 {
			continue
		}
		testkafka.Eventually(t, "both members to be idle", func() bool {
			return a.Status().State == consumer.StateIdle && b.Status().State == consumer.StateIdle
		})
	})
}
