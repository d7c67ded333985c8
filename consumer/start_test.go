package consumer_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/consumer"
)

func (w *world) configStartingAt(start consumer.Start) consumer.Config {
	cfg := w.config()
	cfg.Start = start
	return cfg
}

func TestLatestSkipsOnlyWhatCameBeforeTheGroupsFirstRun(t *testing.T) {
	overAtOnce(t, groupModes, func(_ *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		w.load(topic, 2, 2, 10)
		cfg := w.configStartingAt(consumer.Latest())
		first := w.start(cfg, j.handle(topic, nil))
		first.awaitNoLag()
		w.send(topic, 0, "while running")
		j.await(1)
		first.stop()

		w.send(topic, 1, "while stopped") // to a partition that has delivered nothing
		w.start(cfg, j.handle(topic, nil))
		w.awaitCommit(topic, 1, 6)
		j.exactlyOnce(2)
	})
}

func (w *world) sendStamped(topic string, partition int32, stamps ...time.Time) {
	w.t.Helper()
	for _, stamp := range stamps {
		w.Produce(&kgo.Record{Topic: topic, Partition: partition, Key: []byte("k"), Value: []byte("v"), Timestamp: stamp})
	}
}

func TestStartAtATimeAppliesOnlyWhereThereIsNoOffset(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		at := time.Now().Add(-time.Hour).Truncate(time.Second)
		w.sendStamped(topic, 0, at.Add(-time.Millisecond), at, at.Add(time.Minute))
		first := w.start(w.configStartingAt(consumer.At(at)), j.handle(topic, nil))
		j.await(2)
		first.stop()
		if m := j.messages()[0]; m.Offset != 1 || !m.Timestamp.Equal(at) {
			t.Errorf("started at offset %d, of %v", m.Offset, m.Timestamp)
		}

		w.sendStamped(topic, 0, at.Add(2*time.Minute))
		w.start(w.configStartingAt(consumer.At(time.Now())), j.handle(topic, nil))
		j.exactlyOnce(3)
	})
}

func TestStartAfterTheLastRecordIsCommittedAndShowsNoLag(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		old := time.Now().Add(-time.Hour)
		w.sendStamped(topic, 0, old, old)
		first := w.start(w.configStartingAt(consumer.At(time.Now())), j.handle(topic, nil))
		first.awaitNoLag()
		first.stop()

		w.sendStamped(topic, 0, old.Add(time.Minute)) // stamped with its event's time
		w.start(w.configStartingAt(consumer.At(time.Now())), j.handle(topic, nil))
		j.exactlyOnce(1)
	})
}
