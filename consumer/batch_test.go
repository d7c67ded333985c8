package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

// handleInBatches is handle for batches. Of one with BatchErrors, it notes each
// key's records up to its first failure.
func (j *journal) handleInBatches(topic string, limits consumer.Batch, fn func(context.Context, []message) error) consumer.Handler {
	mark := func(batch []message, running bool) {
		j.mu.Lock()
		defer j.mu.Unlock()
		if running && j.w.mode != shared && slices.ContainsFunc(batch, func(m message) bool { return j.running[m.Key] }) {
			j.w.t.Error("a key is in two batches at once")
		}
		for _, m := range batch {
			j.running[m.Key] = running
		}
	}
	return consumer.HandleBatch(keyweir.RawTopic(topic), limits, func(ctx context.Context, batch []message) error {
		mark(batch, true)
		defer mark(batch, false)
		err := fn(ctx, batch)
		each, partly := errors.AsType[consumer.BatchErrors](err)
		failed := map[string]bool{}
		for i, m := range batch {
			if failed[m.Key] = each[i] != nil || failed[m.Key] && j.w.mode != shared; err == nil || partly && !failed[m.Key] {
				j.note(m)
			}
		}
		return err
	})
}

func TestBatchesKeepTheirLimitsAndEachKeysOrder(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, j := w.Topic(3), w.journal()
		w.load(topic, 3, 60, 3000)
		limits := consumer.Batch{MaxRecords: 40, MaxBytes: 270}
		var calls atomic.Int32
		w.start(w.config(), j.handleInBatches(topic, limits, func(_ context.Context, batch []message) error {
			calls.Add(1)
			bytes, each := 0, consumer.BatchErrors{}
			for i, m := range batch {
				if bytes += len(m.Key) + len(m.Value); m.Offset%101 == 0 && m.Attempt == 1 {
					each[i] = errRefused
				}
			}
			if len(batch) == 0 || len(batch) > limits.MaxRecords || bytes > limits.MaxBytes {
				t.Errorf("a batch has %d records and %d bytes", len(batch), bytes)
			}
			time.Sleep(time.Millisecond) // the work
			return each
		}))
		j.exactlyOnce(3000)
		if calls.Load() > 300 {
			t.Errorf("%d calls for 3000 records", calls.Load())
		}
	})
}

func TestBatchThatFailsOnceIsCalledTwice(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, dlq, j := w.Topic(1), w.Topic(1), w.journal()
		w.load(topic, 1, 4, 10)
		cfg := w.buryingIn(dlq)
		cfg.Retry.MaxAttempts = 1
		var calls atomic.Int32
		m := w.start(cfg, j.handleInBatches(topic, consumer.Batch{MaxRecords: 10, MaxWait: time.Hour}, func(context.Context, []message) error {
			if calls.Add(1) == 1 {
				return errRefused
			}
			return nil
		}))
		m.throughWith(10)
		j.exactlyOnce(10)
		if calls.Load() != 2 || w.Count(dlq) != 0 {
			t.Errorf("%d calls and %d dead letters, want 2 and none", calls.Load(), w.Count(dlq))
		}
	})
}

func TestOnlyTheDoneRecordsOfABatchAreCommitted(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.sendPairs(topic, "a", "b", "a", "b", "a", "c")
		later := time.Hour
		if w.mode == shared { // where a wait outlasts a restart
			later = 2 * time.Second
		}
		m := w.start(w.config(), j.handleInBatches(topic, consumer.Batch{MaxRecords: 6, MaxWait: time.Hour}, func(_ context.Context, batch []message) error {
			return consumer.BatchErrors{slices.IndexFunc(batch, func(m message) bool { return m.Offset == 2 }): consumer.RetryAfter(later, errRefused)}
		}))
		m.throughWith(4)
		m.stop()
		if at, _ := w.committed(topic, 0); w.mode != shared && at != 2 {
			t.Errorf("offset %d was committed, want 2", at)
		}
		w.start(w.config(), j.handle(topic, nil))
		j.exactlyOnce(6)
	})
}

func TestPoisonRecordIsTheOnlyDeadLetterOfItsBatch(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, dlq, j := w.Topic(2), w.Topic(1), w.journal()
		w.load(topic, 2, 20, 100)
		w.sendPairs(topic, "key-0=poison")
		w.load(topic, 2, 20, 100)
		cfg := w.buryingIn(dlq)
		cfg.Retry.MaxAttempts = 2
		m := w.start(cfg, j.handleInBatches(topic, consumer.Batch{}, func(_ context.Context, batch []message) error {
			if slices.ContainsFunc(batch, func(m message) bool { return string(m.Value) == "poison" }) {
				return errRefused
			}
			return nil
		}))
		m.throughWith(201)
		j.exactlyOnce(200)
		if letter := w.Read(dlq, 1)[0]; string(letter.Value) != "poison" || w.Count(dlq) != 1 {
			t.Errorf("%d letters, the first with value %q", w.Count(dlq), letter.Value)
		}
	})
}

func TestFailingBatchesRepeatNothingAcrossHandovers(t *testing.T) {
	over(t, groupModes, func(_ *testing.T, w *world) {
		const partitions, rounds, each = 4, 2, 3000
		topic, j := w.Topic(partitions), w.journal()
		var calls atomic.Int32
		h := j.handleInBatches(topic, consumer.Batch{MaxRecords: 25, MaxWait: 5 * time.Millisecond}, func(_ context.Context, batch []message) error {
			time.Sleep(5 * time.Millisecond) // the work
			switch n := int(calls.Add(1)); n % 7 {
			case 0:
				return errRefused
			case 3:
				return consumer.BatchErrors{n % len(batch): errRefused}
			}
			return nil
		}).WithConcurrency(2)
		old := w.start(w.config(), h)
		for round := range rounds {
			w.load(topic, partitions, 80, each)
			j.await(round*each + 1)
			next := w.start(w.config(), h)
			next.owns(partitions / 2)
			old.stop()
			old = next
		}
		j.exactlyOnce(rounds * each)
	})
}

func TestBatchCutShortByARevokeIsRepeatedOnBothSides(t *testing.T) {
	over(t, groupModes, func(t *testing.T, w *world) {
		topic, dlq, j := w.Topic(2), w.Topic(1), w.journal()
		w.load(topic, 2, 4, 8)
		cfg := w.buryingIn(dlq)
		cfg.DrainTimeout, cfg.Retry.MaxAttempts = 20*time.Millisecond, 1
		var first sync.Once
		causes := make(chan error, 1)
		h := consumer.HandleBatch(keyweir.RawTopic(topic), consumer.Batch{MaxRecords: 4, MaxWait: time.Hour}, func(ctx context.Context, batch []message) error {
			cut := false
			if first.Do(func() { cut = true }); cut {
				causes <- wait(ctx, nil)
				return nil // too late to count
			}
			j.note(batch...)
			return nil
		}).WithConcurrency(1)
		// Paused until it holds both partitions' records, so that the batch spans them.
		c, err := consumer.New(cfg, h)
		if err != nil || c.Pause() != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		a := &member{Consumer: c, t: t, cancel: cancel, ended: make(chan struct{})}
		go func() {
			defer close(a.ended)
			a.err = c.Run(ctx)
		}()
		defer a.stop()
		a.awaitTopic(topic, "be fetched", func(s consumer.TopicStatus) bool {
			return len(s.Partitions) == 2 && s.Partitions[0].BufferedBytes > 0 && s.Partitions[1].BufferedBytes > 0
		})
		if err := a.Resume(); err != nil {
			t.Fatal(err)
		}
		testkafka.Eventually(t, "a batch to run", func() bool { return a.Status().Running == 1 })

		w.start(cfg, h)
		if cause := await(t, "the batch to be cancelled", causes); !errors.Is(cause, rebalance.ErrRevoked) {
			t.Errorf("the cause is %v", cause)
		}
		j.exactlyOnce(8)
		if w.Count(dlq) != 0 {
			t.Error("the handover made dead letters")
		}
	})
}
