package consumer_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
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
