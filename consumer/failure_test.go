package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

func TestOutcomesKeepTheirKindAndCauseWhenWrapped(t *testing.T) {
	for name, mark := range map[string]func(error) error{
		"permanent":   consumer.Permanent,
		"unavailable": consumer.Unavailable,
		"retry after": func(err error) error { return consumer.RetryAfter(time.Minute, err) },
	} {
		err := fmt.Errorf("charging: %w", mark(errRefused))
		asked, ok := errors.AsType[*consumer.RetryAfterError](err)
		if errors.Is(err, consumer.ErrPermanent) != (name == "permanent") || errors.Is(err, consumer.ErrUnavailable) != (name == "unavailable") ||
			(ok && asked.Wait == time.Minute) != (name == "retry after") {
			t.Errorf("%s: %v is of the wrong kind", name, err)
		}
		if !errors.Is(err, errRefused) || !strings.Contains(err.Error(), errRefused.Error()) {
			t.Errorf("%s: %v has lost its cause", name, err)
		}
		if err := mark(nil); err != nil {
			t.Errorf("%s: nil became %v", name, err)
		}
	}
}

func TestEveryWayOfFailingIsTriedAgainAndThenBuriedWithItsReason(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, dlq, j := w.Topic(1), w.Topic(1), w.journal()
		reasons := map[string]string{"error": "refused", "wait": "refused", "panic": "panic: out of range", "goexit": "Goexit", "hang": "time limit"}
		for way := range reasons {
			w.sendPairs(topic, way+"=once", way+"=always")
		}
		cfg := w.buryingIn(dlq)
		cfg.Retry.MaxAttempts, cfg.CallTimeout = 2, 250*time.Millisecond
		w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			if string(m.Value) == "once" && m.Attempt == 2 {
				return nil
			}
			switch m.Key {
			case "wait":
				return consumer.RetryAfter(time.Millisecond, errRefused)
			case "panic":
				panic("out of range")
			case "goexit":
				runtime.Goexit()
			case "hang":
				<-ctx.Done()
				return ctx.Err()
			}
			return errRefused
		}))
		for _, r := range w.Read(dlq, len(reasons)) {
			if string(r.Value) != "always" || letterHeader(r, "delivery.count") != "2" || !strings.Contains(letterHeader(r, "message"), reasons[string(r.Key)]) {
				t.Errorf("%s=%s is a dead letter with headers %q", r.Key, r.Value, r.Headers)
			}
		}
		j.exactlyOnce(len(reasons))
		w.Log.Wait("panic: out of range", "failure_test.go")
	})
}

func TestWaitingRetryHoldsItsKeyButNoWorker(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.sendPairs(topic, "x=wait", "y=wait", "x")
		w.load(topic, 1, 5, 10)
		cfg := w.config()
		cfg.Concurrency = 1
		m := w.start(cfg, j.handle(topic, func(_ context.Context, m message) error {
			if string(m.Value) == "wait" {
				return consumer.RetryAfter(time.Hour, errRefused)
			}
			return nil
		}))
		want := 10
		if w.mode == shared {
			want++ // a share group has no keys to hold
		}
		j.await(want)
		m.stop()
		j.exactlyOnce(want)
		if at, _ := w.committed(topic, 0); at > 0 {
			t.Errorf("offset %d was committed past a waiting record", at)
		}
	})
}

func TestOutageShowsInTheStatusAndEndsByItself(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		w.load(topic, 2, 4, 200)
		cfg := w.buryingIn(w.Topic(1))
		cfg.Retry = consumer.Retry{MaxAttempts: 1, MaxWait: 5 * time.Millisecond}
		var back atomic.Bool
		var refusals atomic.Int32
		cfg.Concurrency = 4
		m := w.start(cfg, j.handle(topic, func(context.Context, message) error {
			if back.Load() {
				return nil
			}
			refusals.Add(1)
			return consumer.Unavailable(errRefused)
		}))
		testkafka.Eventually(t, "many probes", func() bool { return refusals.Load() > 50 && m.Status().State == consumer.StateUnavailable })
		back.Store(true)
		j.exactlyOnce(200)
		if s := m.throughWith(200); s.Unavailable || s.DeadLetters != 0 || s.Retries != 0 {
			t.Errorf("the status is %+v", s)
		}
	})
}

func TestOnlyTheFailingRecordIsBuriedAcrossACrash(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	topic, dlq, j := w.Topic(1), w.Topic(1), w.journal()
	w.sendPairs(topic, "x", "y", "z", "x=bad", "y", "z", "x", "y", "z")
	cfg := w.buryingIn(dlq)
	cfg.DrainTimeout = time.Millisecond
	// With every commit refused, the group knows no more than after a kill.
	fault := w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownMemberID, Count: -1})
	first := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
		if m.Key == "y" {
			return wait(ctx, nil)
		}
		return refuseBadValues(ctx, m)
	}))
	j.await(5)
	first.cancel()
	_ = first.result() // it may report the refused commit
	fault.Remove()

	w.start(w.buryingIn(dlq), j.handle(topic, refuseBadValues))
	w.awaitCommit(topic, 0, 9)
	if j.count() != 8 {
		t.Errorf("%d records were handled, want 8", j.count())
	}
	for _, r := range w.Read(dlq, w.Count(dlq)) {
		if offset := letterHeader(r, "offset"); offset != "3" {
			t.Errorf("offset %s is a dead letter", offset)
		}
	}
}

func TestLogsHoldNoKeysValuesOrHeaders(t *testing.T) {
	type card struct {
		Holder  string
		Number  int32
		Expires time.Time
	}
	over(t, bothKinds, func(t *testing.T, w *world) {
		holder := keying.Custom("holder", func(id string) ([]byte, error) { return []byte(id), nil }, func(key []byte) (string, error) {
			if strings.HasSuffix(string(key), "?") {
				return "", fmt.Errorf("no holder is called %s", key)
			}
			return string(key), nil
		})
		cards := keyweir.NewTopic(w.Topic(1), holder, func(c card) string { return c.Holder })
		for _, r := range [][2]string{
			{"secret-1", `{"Holder":"secret-other"}`}, {"secret-2", `{"Number":4111111111111111}`}, {"secret-3", `{"Expires":"secret"}`},
			{"secret-4", `secret`}, {"secret-5?", `{}`},
		} {
			w.Produce(&kgo.Record{Topic: cards.Name(), Key: []byte(r[0]), Value: []byte(r[1]), Headers: keyweir.Headers{{Key: "token", Value: []byte("secret")}}})
		}
		cfg := w.buryingIn(w.Topic(1))
		cfg.Cluster.Logger = slog.New(slog.NewTextHandler(w.Log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		cfg.Retry.MaxAttempts = 2
		m := w.start(cfg, consumer.Handle(cards, func(_ context.Context, m consumer.Message[string, card]) error {
			if m.Attempt == 1 {
				panic(errRefused)
			}
			return errRefused
		}))
		m.throughWith(5)
		m.stop()
		if n := w.Log.Count("sent to the dead-letter topic"); n != 5 || w.Log.Count("is not the ID") != 1 {
			t.Errorf("%d dead letters were logged, want 5 and a warning of the wrong key", n)
		}
		if n := w.Log.Count("secret") + w.Log.Count("4111111111111111"); n > 0 {
			t.Errorf("%d lines quote a record", n)
		}
	})
}
