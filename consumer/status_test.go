package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

const probePasses, probeFails = http.StatusOK, http.StatusServiceUnavailable

// awaitProbes waits for a state, and for both probes to name it with the given codes.
func awaitProbes(t *testing.T, c *consumer.Consumer, state consumer.State, live, ready int) {
	t.Helper()
	answers := func(probe http.Handler, code int) bool {
		response := httptest.NewRecorder()
		probe.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		return response.Code == code && strings.TrimSpace(response.Body.String()) == string(state)
	}
	testkafka.Eventually(t, fmt.Sprintf("state %s with liveness %d and readiness %d", state, live, ready), func() bool {
		return c.Status().State == state && answers(c.Liveness(), live) && answers(c.Readiness(), ready)
	})
}

func TestProbesFollowAConsumersLife(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, gate := w.Topic(1), make(chan struct{})
		handler := raw(topic, otelHeldBy(gate))
		unstarted, err := consumer.New(w.config(), handler)
		if err != nil {
			t.Fatal(err)
		}
		awaitProbes(t, unstarted, consumer.StateDisconnected, probePasses, probeFails)

		m := w.start(w.config(), handler)
		awaitProbes(t, m.Consumer, consumer.StateIdle, probePasses, probePasses)
		if err := m.Pause(); err != nil {
			t.Fatal(err)
		}
		awaitProbes(t, m.Consumer, consumer.StatePaused, probePasses, probePasses)
		if err := m.Resume(); err != nil {
			t.Fatal(err)
		}
		w.send(topic, 0, "a")
		testkafka.Eventually(t, "the call", func() bool { return m.Status().Running == 1 })
		awaitProbes(t, m.Consumer, consumer.StateWorking, probePasses, probePasses)
		m.cancel()
		awaitProbes(t, m.Consumer, consumer.StateStopping, probePasses, probeFails)
		close(gate)
		m.stop()
		awaitProbes(t, m.Consumer, consumer.StateStopped, probeFails, probeFails)
	})
}

func TestStuckCallFailsBothProbesAndIsNamed(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, topic, gate := w.config(), w.Topic(2), make(chan struct{})
		cfg.StuckAfter = 50 * time.Millisecond
		w.send(topic, 1, "quick", "slow")
		m := w.start(cfg, raw(topic, func(ctx context.Context, m message) error {
			if m.Key == "quick" {
				return nil
			}
			return wait(ctx, gate)
		}))
		w.Log.Wait("a call is stuck", topic, "partition=1", "offset=1")
		awaitProbes(t, m.Consumer, consumer.StateStuck, probeFails, probeFails)
		if stuck := m.Status().Stuck; len(stuck) != 1 || stuck[0].Topic != topic || stuck[0].Partition != 1 || stuck[0].Offset != 1 || stuck[0].For < cfg.StuckAfter {
			t.Errorf("the stuck calls are %+v", stuck)
		}
		close(gate)
		awaitProbes(t, m.Consumer, consumer.StateIdle, probePasses, probePasses)
	})
}

func TestDependencysOutageAsksForNoRestartEvenIfACallHangsOnIt(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, topic, gate := w.config(), w.Topic(1), make(chan struct{})
		cfg.StuckAfter = 50 * time.Millisecond
		w.send(topic, 0, "a")
		var hang atomic.Bool
		m := w.start(cfg, raw(topic, func(ctx context.Context, _ message) error {
			if hang.Load() {
				return wait(ctx, gate)
			}
			return consumer.Unavailable(errors.New("down"))
		}))
		awaitProbes(t, m.Consumer, consumer.StateUnavailable, probePasses, probeFails)
		hang.Store(true)
		testkafka.Eventually(t, "a call to hang", func() bool { return len(m.Status().Stuck) == 1 })
		awaitProbes(t, m.Consumer, consumer.StateUnavailable, probePasses, probeFails)
		close(gate)
		awaitProbes(t, m.Consumer, consumer.StateIdle, probePasses, probePasses)
	})
}

func TestOneTopicsOutageDoesNotHideAnothersStuckCall(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, down, slow, gate := w.config(), w.Topic(1), w.Topic(1), make(chan struct{})
		defer close(gate)
		cfg.StuckAfter = 50 * time.Millisecond
		w.send(down, 0, "a")
		m := w.start(cfg, raw(slow, otelHeldBy(gate)), raw(down, func(context.Context, message) error { return consumer.Unavailable(errors.New("down")) }))
		awaitProbes(t, m.Consumer, consumer.StateUnavailable, probePasses, probeFails)
		w.send(slow, 0, "a")
		awaitProbes(t, m.Consumer, consumer.StateStuck, probeFails, probeFails)
	})
}

func TestBrokersOutageAsksForNoRestart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	cfg := w.config()
	cfg.Rebalance.SessionTimeout = time.Second
	m := w.start(cfg, raw(w.Topic(1), otelHeldBy(nil)))
	awaitProbes(t, m.Consumer, consumer.StateIdle, probePasses, probePasses)
	var down atomic.Bool
	down.Store(true)
	w.Fake.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		w.Fake.KeepControl()
		if down.Load() {
			return nil, errors.New("down"), true
		}
		return nil, nil, false
	})
	awaitProbes(t, m.Consumer, consumer.StateDisconnected, probePasses, probeFails)
	down.Store(false)
	awaitProbes(t, m.Consumer, consumer.StateIdle, probePasses, probePasses)
}
