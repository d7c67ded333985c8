package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func (m *member) awaitWaiting(n int) (list []consumer.Waiting) {
	m.t.Helper()
	testkafka.Eventually(m.t, fmt.Sprintf("%d keys to wait", n), func() bool {
		list = m.Waiting(n + 1)
		return len(list) == n
	})
	return list
}

func TestWaitingNamesEachRecordAndGiveUpFreesItsKey(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, j, locked := w.Topic(1), w.journal(), errors.New("locked")
		w.send(topic, 0, "retried", "fine", "refused", "deferred", "retried", "refused")
		var mended atomic.Bool
		m := w.start(w.config(), j.handle(topic, func(_ context.Context, m message) error {
			if mended.Load() || m.Offset > 3 {
				return nil
			}
			return map[string]error{
				"retried": consumer.RetryAfter(time.Hour, locked), "refused": consumer.Permanent(locked), "deferred": consumer.Defer(time.Hour),
			}[m.Key]
		}))
		byKey := map[string]consumer.Waiting{}
		for _, waiting := range m.awaitWaiting(3) {
			byKey[string(waiting.Key)] = waiting
		}
		if r := byKey["retried"]; r.Offset != 0 || r.Attempt != 1 || !errors.Is(r.Err, locked) || time.Until(r.Next) < 50*time.Minute || time.Since(r.Since) > time.Minute {
			t.Errorf("got %+v", r)
		}
		if r, d := byKey["refused"], byKey["deferred"]; r.Offset != 2 || !r.Next.IsZero() || d.Err != nil || d.Attempt != 0 {
			t.Errorf("got %+v and %+v", r, d)
		}
		if err := m.GiveUp(t.Context(), topic, 0, 4); !errors.Is(err, consumer.ErrNotWaiting) {
			t.Errorf("giving up a record behind a waiting one gave %v", err)
		}

		if err := m.GiveUp(testkafka.Context(t), topic, 0, 0); err != nil {
			t.Fatal(err)
		}
		w.Log.Wait("given up", "offset=0")
		w.awaitCommit(topic, 0, 2)
		mended.Store(true)
		if err := m.RetryNow(); err != nil {
			t.Fatal(err)
		}
		if err := m.RetryNow(m.awaitWaiting(1)...); err != nil { // retrying all leaves a deferred record alone
			t.Fatal(err)
		}
		j.exactlyOnce(5)
		w.awaitCommit(topic, 0, 6)
	})
}

func TestGiveUpAndRetryNowReachParkedKeysInAnOutage(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		const keys = 1500
		topic, j, cfg := w.Topic(1), w.journal(), w.config()
		cfg.BufferBytes, cfg.DeadLetter.Topic = 1<<20, w.Topic(1)
		records := make([]*kgo.Record, keys)
		for i := range records {
			records[i] = &kgo.Record{Topic: topic, Key: fmt.Append(nil, "key-", i), Value: make([]byte, 2000)}
		}
		w.Produce(records...)
		var mended atomic.Bool
		m := w.start(cfg, j.handle(topic, func(context.Context, message) error {
			if mended.Load() {
				return nil
			}
			return consumer.RetryAfter(time.Hour, errors.New("down"))
		}))
		m.awaitWaiting(keys)
		if causes := m.WaitingCauses(); len(causes) != 1 || causes[0].Keys != keys {
			t.Errorf("the causes are %+v", causes)
		}
		oldest := m.Waiting(1)[0]
		if oldest.Offset > 200 || string(oldest.Key) != fmt.Sprint("key-", oldest.Offset) || m.Status().Topics[0].Partitions[0].ParkedKeys == 0 {
			t.Errorf("the oldest is %+v", oldest)
		}
		if err := m.GiveUp(testkafka.Context(t), topic, 0, oldest.Offset); err != nil {
			t.Fatal(err)
		}
		letter := w.Read(cfg.DeadLetter.Topic, 1)[0]
		if why, _ := keyweir.Headers(letter.Headers).Get("__dlq.errors.message"); string(letter.Key) != string(oldest.Key) || !strings.Contains(string(why), "down") {
			t.Errorf("the letter has key %s and cause %s", letter.Key, why)
		}
		mended.Store(true)
		if err := m.RetryNow(); err != nil {
			t.Fatal(err)
		}
		j.exactlyOnce(keys - 1)
	})
}

func TestConsumerIsNeverIdleWithABacklog(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		const n = 20_000
		topic, j := w.Topic(4), w.journal()
		w.load(topic, 4, 100, n)
		m := w.start(w.config(), j.handle(topic, nil))
		testkafka.Eventually(t, "the member to be idle", func() bool { return m.Status().State == consumer.StateIdle })
		if done := j.count(); done != n {
			t.Errorf("it was idle with %d of %d records done", done, n)
		}
	})
}
