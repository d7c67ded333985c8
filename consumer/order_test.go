package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

func TestEveryRecordIsHandledOnceInKeyOrder(t *testing.T) {
	over(t, allModes, func(_ *testing.T, w *world) {
		topic, j := w.Topic(3), w.journal()
		w.load(topic, 3, 50, 2000)
		m := w.start(w.config(), j.handle(topic, func(_ context.Context, m message) error {
			if m.Offset%97 == 0 && m.Attempt == 1 {
				return errors.New("first try")
			}
			return nil
		}))
		j.await(2000)
		m.stop()

		w.send(topic, 0, "after")
		w.start(w.config(), j.handle(topic, nil))
		j.exactlyOnce(2001)
	})
}

func TestKeysOfOnePartitionRunInParallel(t *testing.T) {
	over(t, bothKinds, func(_ *testing.T, w *world) {
		const keys = 64
		topic, j := w.Topic(1), w.journal()
		w.load(topic, 1, keys, keys)
		var running atomic.Int32
		all := make(chan struct{})
		release := sync.OnceFunc(func() { close(all) })
		w.start(w.config(), j.handle(topic, func(ctx context.Context, _ message) error {
			if running.Add(1) == keys {
				release()
			}
			return wait(ctx, all)
		}))
		j.exactlyOnce(keys)
	})
}

func TestOrderingSaysWhatWaitsForAnUnfinishedRecord(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ordering consumer.Ordering
		passing  []int64
	}{
		"by key":       {consumer.ByKey, []int64{0, 2, 4, 5}},
		"by partition": {consumer.ByPartition, []int64{0}},
		"unordered":    {consumer.Unordered, []int64{0, 2, 3, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, cooperative, testkafka.New(t))
			topic, j := w.Topic(2), w.journal()
			w.sendAroundHeld(topic, 1)
			cfg := w.config()
			cfg.Ordering = c.ordering
			a := w.start(cfg, raw(topic, func(ctx context.Context, m message) error {
				if m.Partition == 0 && m.Offset == 1 {
					return refuseHeld(ctx, m)
				}
				j.note(m)
				return nil
			}))
			j.await(len(c.passing))
			w.send(topic, 1, "elsewhere")
			w.awaitCommit(topic, 1, 1)
			a.stop()
			var passed []int64
			for _, m := range j.messages() {
				if m.Partition == 0 {
					passed = append(passed, m.Offset)
				}
			}
			if slices.Sort(passed); !slices.Equal(passed, c.passing) {
				t.Errorf("offsets %v were handled, want %v", passed, c.passing)
			}

			w.start(cfg, raw(topic, func(_ context.Context, m message) error {
				j.note(m)
				return nil
			}))
			w.awaitCommit(topic, 0, aroundHeld)
			if calls := len(j.messages()); calls != aroundHeld+1 || j.count() != calls {
				t.Errorf("%d calls succeeded for %d records", calls, j.count())
			}
		})
	}
}

func TestRecordsWithNoKeyAreOneKey(t *testing.T) {
	over(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		var records []*kgo.Record
		for range 20 {
			records = append(records, &kgo.Record{Topic: topic, Value: []byte("v")}, &kgo.Record{Topic: topic, Key: []byte{}, Value: []byte("v")})
		}
		w.Produce(records...)
		w.start(w.config(), j.handle(topic, func(_ context.Context, m message) error {
			if m.Offset < 2 && m.Attempt == 1 {
				return errors.New("first try")
			}
			return nil
		}))
		j.exactlyOnce(40)
	})
}

func TestEachTopicHasItsOwnTypedHandler(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		type order struct{ ID, Item string }
		type payment struct {
			Order string
			Cents int
		}
		entity := keying.String[string]("order")
		orders := keyweir.NewTopic(w.Topic(1), entity, func(o order) string { return o.ID })
		payments := keyweir.NewTopic(w.Topic(1), entity, func(p payment) string { return p.Order })
		w.Produce(
			&kgo.Record{Topic: orders.Name(), Key: []byte("o-1"), Value: []byte(`{"ID":"o-1","Item":"tea"}`)},
			&kgo.Record{Topic: payments.Name(), Key: []byte("o-1"), Value: []byte(`{"Order":"o-1","Cents":350}`)},
		)
		ordered, paid := make(chan consumer.Message[string, order], 1), make(chan consumer.Message[string, payment], 1)
		both := make(chan struct{})
		w.start(w.config(),
			consumer.Handle(orders, func(ctx context.Context, m consumer.Message[string, order]) error {
				ordered <- m
				return wait(ctx, both) // the same key in another topic does not wait for this
			}),
			consumer.Handle(payments, func(ctx context.Context, m consumer.Message[string, payment]) error {
				paid <- m
				return wait(ctx, both)
			}))
		if m := await(t, "the order", ordered); m.Key != "o-1" || m.Value.Item != "tea" || m.Topic != orders.Name() || m.Attempt != 1 {
			t.Errorf("got %+v", m)
		}
		if m := await(t, "the payment", paid); m.Key != "o-1" || m.Value.Cents != 350 || m.Topic != payments.Name() {
			t.Errorf("got %+v", m)
		}
		close(both)
	})
}
