package consumer_test

import (
	"context"
	"testing"
	"time"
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
