package consumer_test

import (
	"context"
	"errors"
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
	"github.com/keyweir/keyweir/share"
)

func TestShareCallIsCancelledAtMaxHoldAndTheRecordComesBack(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "slow")
	cfg := w.config()
	cfg.Share.MaxHold = 200 * time.Millisecond
	causes := make(chan error, 1)
	w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
		if m.Attempt > 1 {
			return nil
		}
		causes <- wait(ctx, nil)
		return errors.New("cut short")
	}))
	if cause := await(t, "the cancellation", causes); !errors.Is(cause, share.ErrHeldTooLong) {
		t.Errorf("the cause is %v", cause)
	}
	if j.exactlyOnce(1); j.messages()[0].Attempt != 2 {
		t.Errorf("the second delivery was attempt %d", j.messages()[0].Attempt)
	}
}

func TestShareRecordIsNotBuriedOnceItsBatchHasOutlastedMaxHold(t *testing.T) {
	w := shareWorld(t, true)
	topic := w.Topic(1)
	w.sendPairs(topic, "a=not JSON", "b=1")
	cfg := w.config()
	cfg.Share.MaxHold = 500 * time.Millisecond
	letters, release := make(chan consumer.Failure, 10), make(chan struct{})
	cfg.DeadLetter = consumer.DeadLetter{Drop: func(_ context.Context, f consumer.Failure) error { letters <- f; return nil }}
	numbers := keyweir.ExternalTopic[int](topic, keying.String[string]("key"))
	m := w.start(cfg, consumer.HandleBatch(numbers, consumer.Batch{MaxRecords: 2, MaxWait: 200 * time.Millisecond},
		func(_ context.Context, batch []consumer.Message[string, int]) error {
			if batch[0].Attempt == 1 {
				return wait(t.Context(), release)
			}
			return nil
		}))
	await(t, "the dead letter", letters)
	close(release)
	if m.stop(); len(letters) > 0 {
		t.Error("the record was buried again, by the call whose delivery had ended")
	}
}

func TestShareOutageDoesNotCountTowardsMaxHold(t *testing.T) {
	w := shareWorld(t, false)
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, 5, 5)
	cfg := w.config()
	cfg.Share.MaxHold = 400 * time.Millisecond
	var up atomic.Bool
	m := w.start(cfg, j.handle(topic, func(context.Context, message) error {
		if up.Load() {
			return nil
		}
		return consumer.Unavailable(errors.New("down"))
	}))
	testkafka.Eventually(t, "three rounds of renewals", func() bool { return m.Status().Renewals >= 15 })
	up.Store(true)
	if j.exactlyOnce(5); m.Status().Redeliveries != 0 {
		t.Errorf("%d redeliveries", m.Status().Redeliveries)
	}
}

func TestShareCallIsCancelledWhenItsLockIsLost(t *testing.T) {
	w := shareWorld(t, false)
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "slow")
	causes := make(chan error, 1)
	p := w.startMortal(w.config(), func(p *mortal) consumer.Handler {
		return j.handle(topic, func(ctx context.Context, m message) error {
			if m.Attempt > 1 {
				return nil
			}
			p.cutConnections()
			cause := wait(ctx, nil)
			causes <- cause
			return cause
		})
	})
	if cause := await(t, "the cancellation", causes); !errors.Is(cause, share.ErrLockLost) {
		t.Errorf("the cause is %v", cause)
	}
	if j.await(1); p.Status().LocksLost == 0 {
		t.Errorf("status %+v", p.Status())
	}
}

func TestShareRefusedAcknowledgementIsCountedAndLogged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shared, testkafka.Fake(t))
	topic := w.Topic(1)
	w.send(topic, 0, "a")
	cfg := w.config()
	cfg.Concurrency = 1 // so that it pauses, and acknowledges in a request of its own
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareAcknowledge}, Topic: topic, Err: kerr.InvalidRecordState})
	var m *member
	started := make(chan struct{})
	m = w.start(cfg, raw(topic, func(ctx context.Context, _ message) error {
		<-started
		m.cancel()
		testkafka.Eventually(t, "the stop to begin", func() bool { return m.Status().State == consumer.StateStopping })
		return nil
	}))
	close(started)
	w.Log.Wait("acknowledgement failed", "INVALID_RECORD_STATE")
	if m.stop(); m.Status().AckFailures != 1 {
		t.Errorf("status %+v", m.Status())
	}
}

func callOf(length time.Duration) func(context.Context, message) error {
	return func(ctx context.Context, _ message) error {
		select {
		case <-time.After(length):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func TestShareRecordIsGivenUpAfterItsFourthCallOutlastsMaxHold(t *testing.T) {
	w := shareWorld(t, true)
	topic, letters := w.Topic(1), w.Topic(1)
	w.send(topic, 0, "hung")
	cfg := w.config()
	cfg.Share.MaxHold, cfg.DeadLetter = 100*time.Millisecond, consumer.DeadLetter{Topic: letters}
	var calls atomic.Int32
	w.start(cfg, raw(topic, func(ctx context.Context, _ message) error {
		calls.Add(1)
		return wait(ctx, nil)
	}))
	why, _ := keyweir.Headers(w.Read(letters, 1)[0].Headers).Get("__dlq.errors.message")
	if calls.Load() != 4 || string(why) != share.ErrHeldTooLong.Error() {
		t.Errorf("given up after %d calls, because %s", calls.Load(), why)
	}
}

func TestShareWaitingForAWorkerDoesNotShortenMaxHold(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, 3, 3)
	cfg := w.config()
	cfg.Concurrency, cfg.Share.MaxHold = 2, 2*time.Second
	m := w.start(cfg, j.handle(topic, callOf(1200*time.Millisecond)))
	if j.exactlyOnce(3); m.Status().Redeliveries != 0 {
		t.Errorf("%d redeliveries", m.Status().Redeliveries)
	}
}

func TestShareBriefOutagesDoNotTurnMaxHoldOff(t *testing.T) {
	w := shareWorld(t, true)
	topic := w.Topic(1)
	w.send(topic, 0, "hung")
	cfg := w.config()
	cfg.Share.MaxHold = 500 * time.Millisecond
	var cancelled, down atomic.Bool
	others := make(chan struct{}, 1)
	w.start(cfg, raw(topic, func(ctx context.Context, m message) error {
		switch {
		case m.Key == "hung" && m.Attempt == 1:
			defer cancelled.Store(true)
			return wait(ctx, nil)
		case m.Key == "hung":
		case down.Swap(false):
			return consumer.RetryAfter(100*time.Millisecond, consumer.Unavailable(errors.New("blip")))
		default:
			defer func() { others <- struct{}{} }()
			return callOf(100*time.Millisecond)(ctx, m)
		}
		return nil
	}))
	testkafka.Eventually(t, "the hung call to be cancelled between outages", func() bool {
		for _, blip := range []bool{true, false} {
			down.Store(blip)
			w.send(topic, 0, "other")
			await(t, "another key's call", others)
		}
		return cancelled.Load()
	})
}

type brokenDecompressor struct{}

func (brokenDecompressor) Decompress([]byte, kgo.CompressionCodecType) ([]byte, error) {
	return nil, errors.New("corrupt")
}

func TestShareMemberStopsAtABatchThatItCannotDecode(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.Produce(&kgo.Record{Topic: topic, Key: []byte("compressed"), Value: make([]byte, 10_000)})
	w.send(topic, 0, "a", "b")
	cfg := w.config()
	cfg.Cluster.Options = []kgo.Opt{kgo.WithDecompressor(brokenDecompressor{})}
	wantShareError(t, w.start(cfg, j.handle(topic, nil)).result(), "cannot decode a batch", topic)
	w.start(w.config(), j.handle(topic, nil))
	j.exactlyOnce(3)
}

func TestShareRefusesALongPollThatRenewalsWouldWaitBehind(t *testing.T) {
	w := shareWorld(t, true)
	cfg := w.config()
	cfg.Cluster.Options = []kgo.Opt{kgo.FetchMaxWait(5 * time.Second)}
	wantShareError(t, w.start(cfg, raw(w.Topic(1), ignoreRecord)).result(), "kgo.FetchMaxWait")
}
