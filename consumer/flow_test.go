package consumer_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// awaitTopic waits until holds is true of a topic's status, and returns that.
func (m *member) awaitTopic(topic, what string, holds func(consumer.TopicStatus) bool) (status consumer.TopicStatus) {
	m.t.Helper()
	testkafka.Eventually(m.t, "topic "+topic+" to "+what, func() bool {
		for _, status = range m.Status().Topics {
			if status.Name == topic {
				return holds(status)
			}
		}
		return false
	})
	return status
}

func TestHandlerAtItsLimitLeavesWorkersAndBufferToOtherTopics(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		slow, quick, j := w.Topic(4), w.Topic(1), w.journal()
		for range 5 {
			w.load(slow, 4, 400, 400)
		}
		cfg, gate := w.config(), make(chan struct{})
		cfg.Concurrency, cfg.DrainTimeout = 16, time.Millisecond
		if w.mode != shared {
			cfg.BufferBytes = 256 << 10 // less than the slow topic's backlog
		}
		m := w.start(cfg, raw(slow, func(ctx context.Context, _ message) error { return wait(ctx, gate) }).WithConcurrency(3), j.handle(quick, nil))
		m.awaitTopic(slow, "run 3 calls", func(s consumer.TopicStatus) bool { return s.Running >= 3 })
		w.load(quick, 1, 10, 20)
		j.exactlyOnce(20)
		if s := m.awaitTopic(slow, "run", func(consumer.TopicStatus) bool { return true }); s.Running != 3 {
			t.Errorf("%d calls are running, want 3", s.Running)
		}
	})
}

func TestRateLimitedTopicLeavesOthersAloneAndFollowsItsLimiter(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		limited, free, j := w.Topic(1), w.Topic(1), w.journal()
		w.load(limited, 1, 10, 20)
		limiter := rate.NewLimiter(rate.Every(time.Hour), 5)
		m := w.start(w.config(), j.handle(limited, nil).WithRateLimit(limiter), j.handle(free, nil))
		j.await(5)
		w.load(free, 1, 10, 20)
		m.awaitTopic(free, "be finished", func(s consumer.TopicStatus) bool { return s.Finished == 20 })
		if j.count() != 25 {
			t.Errorf("%d calls on a burst of 5", j.count()-20)
		}
		limiter.SetLimit(1000)
		j.exactlyOnce(40)
	})
}

func TestPausedTopicFinishesItsCallsAndStartsNoneUntilResumed(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		paused, other, j := w.Topic(1), w.Topic(1), w.journal()
		w.load(paused, 1, 1, 1)
		gate := make(chan struct{})
		m := w.start(w.config(), j.handle(paused, func(ctx context.Context, _ message) error { return wait(ctx, gate) }), j.handle(other, nil))
		m.awaitTopic(paused, "run a call", func(s consumer.TopicStatus) bool { return s.Running == 1 })
		if err := m.Pause(paused); err != nil {
			t.Fatal(err)
		}
		w.load(paused, 1, 5, 20)
		close(gate)
		j.await(1)
		w.load(other, 1, 5, 20)
		m.awaitTopic(other, "be finished", func(s consumer.TopicStatus) bool { return s.Finished == 20 })
		if j.count() != 21 || m.Status().State == consumer.StatePaused {
			t.Errorf("%d records are done and the state is %s, want 21 and a consumer that is not paused as a whole", j.count(), m.Status().State)
		}
		if err := m.Pause(); err != nil || m.Status().State != consumer.StatePaused {
			t.Errorf("Pause returned %v and the state is %s", err, m.Status().State)
		}
		if err := m.Resume(); err != nil {
			t.Fatal(err)
		}
		j.exactlyOnce(41)
		if n := m.Status().Redeliveries; n != 0 {
			t.Errorf("the pause cost %d deliveries", n)
		}
	})
}

func TestRaisedConcurrencyIsUsedAtOnce(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, j, gate := w.Topic(1), w.journal(), make(chan struct{})
		w.load(topic, 1, 20, 20)
		cfg := w.config()
		cfg.Concurrency = 4
		m := w.start(cfg, j.handle(topic, func(ctx context.Context, _ message) error { return wait(ctx, gate) }))
		for _, n := range []int{4, 12} {
			if err := m.SetConcurrency(n); err != nil {
				t.Fatal(err)
			}
			if s := m.awaitTopic(topic, "use every worker", func(s consumer.TopicStatus) bool { return s.Running >= n }); s.Running != n || m.Status().Concurrency != n {
				t.Errorf("%d calls are running, want %d", s.Running, n)
			}
		}
		close(gate)
		j.exactlyOnce(20)
	})
}

func TestBadLimitsAreRefusedByName(t *testing.T) {
	cfg := consumer.Config{Cluster: keyweir.Cluster{Brokers: []string{"127.0.0.1:1"}}, Group: "g"}
	h := raw("orders", refuseBadValues)
	batch := func(b consumer.Batch) consumer.Handler {
		return consumer.HandleBatch(keyweir.RawTopic("orders"), b, func(context.Context, []message) error { return nil })
	}
	refusal := func(h consumer.Handler) error {
		_, err := consumer.New(cfg, h)
		return err
	}
	c, err := consumer.New(cfg, h)
	if err != nil {
		t.Fatal(err)
	}
	for want, err := range map[string]error{
		"WithConcurrency is 0":    refusal(h.WithConcurrency(0)),
		"WithRateLimit":           refusal(h.WithRateLimit(nil)),
		"burst":                   refusal(h.WithRateLimit(rate.NewLimiter(10, 0))),
		"WithTimeout is 30ns":     refusal(h.WithTimeout(30)),
		"Batch.MaxRecords is -1":  refusal(batch(consumer.Batch{MaxRecords: -1})),
		"Batch.MaxBytes is -1":    refusal(batch(consumer.Batch{MaxBytes: -1})),
		"Batch.MaxWait is 50ns":   refusal(batch(consumer.Batch{MaxWait: 50})),
		"concurrency is 0":        c.SetConcurrency(0),
		`"order" has no handler`:  c.Pause("orders", "order"),
		`"Orders" has no handler`: c.Resume("Orders"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if s := c.Status(); s.Topics[0].Paused || s.Concurrency != 64 {
		t.Errorf("a refused change left the status at %+v", s)
	}
}
