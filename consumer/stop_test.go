package consumer_test

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

// stopInTime stops the member, and checks that it keeps to the promised bound.
func (m *member) stopInTime(cfg consumer.Config) error {
	m.t.Helper()
	began := time.Now()
	m.cancel()
	err := m.result()
	if took := time.Since(began); took > cfg.DrainTimeout+10*time.Second {
		m.t.Errorf("the stop took %v", took)
	}
	return err
}

func TestStopWhileRecordsFlowLeavesTheGroup(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		const records = 4000
		topic, j := w.Topic(2), w.journal()
		w.sendAroundHeld(topic, 2)
		w.load(topic, 2, 40, records)
		cfg := w.config()
		cfg.Concurrency, cfg.DrainTimeout = 4, time.Hour
		for _, fromHandler := range []bool{false, true} {
			var stopping atomic.Pointer[member]
			m := w.start(cfg, j.handle(topic, func(ctx context.Context, r message) error {
				if m := stopping.Load(); m != nil {
					m.cancel()
				}
				time.Sleep(time.Duration(1+r.Offset%3*5) * time.Millisecond) // the work
				return cmp.Or(ctx.Err(), refuseHeld(ctx, r))
			}))
			j.await(j.count() + 50)
			if fromHandler {
				stopping.Store(m)
			} else {
				m.cancel()
			}
			if err := m.result(); err != nil || m.Status().State != consumer.StateStopped {
				t.Errorf("Run returned %v, and the member is %s", err, m.Status().State)
			}
			if ids := w.groupMemberIDs(); len(ids) != 0 {
				t.Errorf("the group still has %q", ids)
			}
		}
		w.start(w.config(), j.handle(topic, nil))
		j.exactlyOnce(records + 2*aroundHeld)
	})
}

// This test runs alone, since it counts the process's goroutines.
func TestNoGoroutineOutlivesRun(t *testing.T) {
	for _, mode := range groupModes {
		w := newWorld(t, mode, testkafka.New(t))
		topic, j := w.Topic(2), w.journal()
		w.sendAroundHeld(topic, 2)
		before := goleak.IgnoreCurrent()
		m := w.start(w.config(), j.handle(topic, refuseHeld))
		j.await(2 * besideHeld)
		m.stop()
		failing := w.config()
		failing.Rebalance.OnAssigned = func(context.Context, rebalance.Event) error { return errors.New("broken") }
		wantErrorNaming(t, w.start(failing, j.handle(topic, nil)).result(), "broken")
		if w.Client.Close(); w.Fake != nil {
			w.Fake.Close()
		}
		goleak.VerifyNone(t, before)
	}
}

func TestStopBeforeTheStartIsClean(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic := w.Topic(1)
		for wait := time.Duration(0); wait < 20*time.Millisecond; wait += 2 * time.Millisecond {
			cfg := w.config()
			cfg.Group, cfg.Start = testkafka.Name("group"), consumer.Latest()
			c, err := consumer.New(cfg, raw(topic, refuseHeld))
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(wait, cancel)
			if err := c.Run(ctx); err != nil {
				t.Errorf("cancelled after %v: %v", wait, err)
			}
			wantErrorNaming(t, c.Run(t.Context()), "already")
		}
	})
}

func TestStopIsBoundedWithTheBrokersGone(t *testing.T) {
	t.Parallel()
	overLinkFaults(t, func(t *testing.T, w *world, down linkFault) {
		topic, j := w.Topic(1), w.journal()
		w.sendAroundHeld(topic, 1)
		cfg := w.config()
		cfg.DrainTimeout, cfg.Rebalance.CommitInterval = 10*time.Millisecond, time.Hour
		link := uplinkFor(&cfg)
		m := w.start(cfg, j.handle(topic, refuseHeld))
		j.await(besideHeld)
		link.set(down)
		wantErrorNaming(t, m.stopInTime(cfg), "last commit failed")
	})
}

func stopThatLosesItsPartitionsSaysSo(t *testing.T) {
	eachAtOnce(t, groupModes, func(t *testing.T, mode mode) {
		w := newWorld(t, mode, testkafka.New(t))
		topic, j := w.Topic(1), w.journal()
		w.sendAroundHeld(topic, 1)
		cfg := w.configWithQuickSession()
		cfg.DrainTimeout, cfg.Rebalance.CommitInterval = 10*time.Millisecond, time.Hour
		link := uplinkFor(&cfg)
		cfg.Rebalance.OnRevoked = func(context.Context, rebalance.Event) error {
			link.set(linkRefuses)
			return nil
		}
		m := w.start(cfg, j.handle(topic, refuseHeld))
		j.await(besideHeld)
		m.cancel()
		testkafka.Eventually(t, "the group to evict the member", func() bool { return len(w.groupMemberIDs()) == 0 })
		link.set("")
		wantErrorNaming(t, m.result(), "last commit failed")
	})
}

// withhold leaves each request of a kind unanswered, and reports the first.
func (w *world) withhold(key kmsg.Key) <-chan struct{} {
	seen := make(chan struct{})
	first := sync.OnceFunc(func() { close(seen) })
	w.Fake.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		w.Fake.KeepControl()
		first()
		return nil, nil, true
	})
	return seen
}

func TestStopIsBoundedWhileTheBrokerWithholdsAnAnswer(t *testing.T) {
	t.Parallel()
	type request struct {
		mode mode
		name string
	}
	keys := map[string]kmsg.Key{
		"join": kmsg.JoinGroup, "sync": kmsg.SyncGroup, "heartbeat": kmsg.ConsumerGroupHeartbeat, "offsets": kmsg.OffsetFetch, "produce": kmsg.Produce,
	}
	eachAtOnce(t, []request{{cooperative, "join"}, {eager, "sync"}, {kip848, "heartbeat"}, {cooperative, "offsets"}, {cooperative, "produce"}}, func(t *testing.T, r request) {
		w := newWorld(t, r.mode, testkafka.Fake(t))
		topic := w.Topic(1)
		w.send(topic, 0, "bad")
		cfg := w.config()
		cfg.DrainTimeout, cfg.DeadLetter.Topic = 10*time.Millisecond, w.Topic(1)
		withheld := w.withhold(keys[r.name])
		m := w.start(cfg, raw(topic, func(context.Context, message) error { return consumer.Permanent(errors.New("bad")) }))
		await(t, "the request", withheld)
		if err := m.stopInTime(cfg); err != nil {
			t.Errorf("Run: %v", err)
		}
		if r.name == "produce" {
			if offset, _ := w.committed(topic, 0); offset > 0 {
				t.Error("the record was committed with no dead letter")
			}
		}
	})
}

func TestStopCutsALongerRevokeDrainShort(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		w.sendAroundHeld(topic, 2)
		cfg := w.config()
		cfg.DrainTimeout, cfg.Rebalance.DrainTimeout = 10*time.Millisecond, time.Hour
		a := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			if m.Key == "held" {
				return wait(ctx, nil)
			}
			return nil
		}))
		j.await(2 * besideHeld)
		w.start(w.config(), j.handle(topic, nil))
		testkafka.Eventually(t, "the second member to join", func() bool { return len(w.groupMemberIDs()) == 2 })
		time.Sleep(500 * time.Millisecond) // no event marks the start of a drain; a stop before it passes too
		if err := a.stopInTime(cfg); err != nil {
			t.Errorf("Run: %v", err)
		}
		j.exactlyOnce(2 * aroundHeld)
	})
}

func TestHandlerThatNeverReturnsIsReported(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		w.send(topic, 1, "a", "b", "deaf", "c")
		cfg := w.config()
		cfg.DrainTimeout, cfg.StuckAfter = 10*time.Millisecond, 500*time.Millisecond
		m := w.start(cfg, j.handle(topic, func(_ context.Context, m message) error {
			if m.Key == "deaf" {
				<-t.Context().Done()
			}
			return nil
		}))
		j.await(3)
		w.Log.Wait("stuck", topic, "partition=1", "offset=2")
		wantErrorNaming(t, m.stopInTime(cfg), topic, "partition 1", "offset 2")
		w.start(w.config(), w.journal().handle(topic, func(_ context.Context, m message) error {
			j.note(m)
			return nil
		}))
		w.awaitCommit(topic, 1, 4)
		j.exactlyOnce(4)
	})
}
