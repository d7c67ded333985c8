package producer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func withOptions(opts ...kgo.Opt) Config { return Config{Cluster: keyweir.Cluster{Options: opts}} }

func TestFailureBlocksItsKeyUntilFlush(t *testing.T) {
	for name, tc := range map[string]struct {
		value string
		ctx   context.Context
		cause error
	}{
		"encode error":             {"a:bad", t.Context(), errBadValue},
		"too large for the client": {"a:" + strings.Repeat("x", 9000), t.Context(), ErrTooLarge},
		"too large with framing":   {"a:" + strings.Repeat("x", 7990), t.Context(), ErrTooLarge},
		"too large for the broker": {"a:" + strings.Repeat("x", 4000), t.Context(), kerr.MessageTooLarge},
		"cancelled":                {"a:2", cancelled(), context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := withOptions(kgo.ProducerBatchCompression(kgo.NoCompression()))
			cfg.MaxBatchBytes = 8000
			f := setUp(t, testkafka.New(t), cfg, "max.message.bytes=2000")
			f.send("a:1")
			f.SendAsync(tc.ctx, tc.value)
			f.kafka.Log.Wait("an asynchronous send failed")
			f.SendAsync(f.ctx, "a:3")
			fails(t, f.Send(f.ctx, "a:4"), ErrNotWritten, ErrEarlierFailure)
			fails(t, f.Delete(f.ctx, "a"), ErrNotWritten, ErrEarlierFailure)
			f.send("b:1")

			err := f.client.Flush(f.ctx)
			fails(t, err, ErrNotWritten, tc.cause, ErrEarlierFailure)
			if got := failuresOf(t, err); got.NotWritten != 2 || string(got.Records[0].Key) != "a" {
				t.Errorf("Flush returned %v, want two failures of key a", got)
			}
			f.send("a:5")
			succeeds(t, f.client.Flush(f.ctx))
			f.wantLog("a:1", "b:1", "a:5")
			if f.kafka.Log.Count("secret") > 0 {
				t.Error("a codec's error text was logged")
			}
		})
	}
}

func TestWaitingForEachFailureUnblocksTheKey(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{})
	first, second := f.SendAsync(f.ctx, "a:bad"), f.SendAsync(f.ctx, "a:2")
	for range 2 {
		fails(t, first.Wait(f.ctx), ErrNotWritten, errBadValue)
		fails(t, f.Send(f.ctx, "a:3"), ErrNotWritten, ErrEarlierFailure)
	}
	fails(t, second.Wait(f.ctx), ErrNotWritten, ErrEarlierFailure)
	f.send("a:4")
	succeeds(t, f.client.Flush(f.ctx))

	flushed := f.SendAsync(f.ctx, "a:bad")
	fails(t, f.client.Flush(f.ctx), ErrNotWritten)
	f.SendAsync(f.ctx, "a:bad")
	fails(t, flushed.Wait(f.ctx), ErrNotWritten)
	fails(t, f.Send(f.ctx, "a:5"), ErrNotWritten, ErrEarlierFailure)
	f.wantLog("a:4")
}

func TestSendManyStopsOnlyTheFailedKey(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{})
	got := failuresOf(t, f.SendMany(f.ctx, []string{"a:1", "a:bad", "b:1", "a:3", "b:2"}))
	if len(got.Records) != 2 || got.Records[0].Index != 1 || got.Records[1].Index != 3 {
		t.Fatalf("got %v, want values 1 and 3 to fail", got.Records)
	}
	f.send("a:4")
	succeeds(t, f.client.Flush(f.ctx))
	f.wantLog("a:1", "b:1", "b:2", "a:4")
}

// lateNews delays the first failure between franz-go's buffer and our promise.
type lateNews struct {
	once            sync.Once
	failed, release chan struct{}
}

func (h *lateNews) OnProduceRecordUnbuffered(_ *kgo.Record, err error) {
	if err != nil {
		h.once.Do(func() {
			close(h.failed)
			<-h.release
		})
	}
}

func TestRecordSentWhileAFailureIsOnItsWayIsNotWritten(t *testing.T) {
	for name, tc := range map[string]struct {
		failing string
		later   []string
		written []string
	}{
		"first in its batch":     {"a:2", []string{"a:3"}, nil},
		"behind another key":     {"a:2", []string{"b:1", "a:3"}, nil},
		"only other keys follow": {"a:2", []string{"b:1"}, []string{"b:1"}},
		"failed before a batch":  {"a:" + strings.Repeat("x", 1990), []string{"a:3"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			news := &lateNews{failed: make(chan struct{}), release: make(chan struct{})}
			// With a linger, the later records are all buffered before their context is asked.
			cfg := withOptions(kgo.WithHooks(news), kgo.ProducerLinger(50e6))
			cfg.MaxBatchBytes = 2000
			f := setUp(t, testkafka.Fake(t), cfg)
			f.send("a:1")
			if tc.failing == "a:2" {
				f.rejectNext(kerr.InvalidRecord)
			}
			f.SendAsync(f.ctx, tc.failing)
			<-news.failed
			var sending sync.WaitGroup
			sending.Go(func() {
				for _, v := range tc.later {
					f.SendAsync(f.ctx, v)
				}
			})
			testkafka.Eventually(t, "a later record to be held or written", func() bool {
				return f.someoneWaits() || f.kafka.Count(f.name) > 1
			})
			close(news.release)
			sending.Wait()

			got := failuresOf(t, f.client.Flush(f.ctx))
			if want := 1 + len(tc.later) - len(tc.written); got.NotWritten != want || got.Unknown != 0 {
				t.Errorf("got %v, want %d not written", got, want)
			}
			for _, e := range got.Records[1:] {
				if !errors.Is(e, ErrEarlierFailure) || errors.Is(e, context.Canceled) {
					t.Errorf("got %v, want ErrEarlierFailure alone", e)
				}
			}
			f.send("a:4")
			f.wantLog(slices.Concat([]string{"a:1"}, tc.written, []string{"a:4"})...)
		})
	}
}

func TestTimedOutRecordThatThenFailsStopsTheRecordSentMeanwhile(t *testing.T) {
	t.Parallel()
	news := &lateNews{failed: make(chan struct{}), release: make(chan struct{})}
	cfg := withOptions(kgo.WithHooks(news))
	cfg.DeliveryTimeout = time.Second
	f := setUp(t, testkafka.Fake(t), cfg)
	f.send("a:1")
	_, release := f.stall()
	fails(t, f.SendAsync(f.ctx, "a:2").Wait(f.ctx), ErrUnknown, ErrTimeout)
	f.rejectNext(kerr.InvalidRecord)
	release()
	<-news.failed
	next := f.SendAsync(f.ctx, "a:3")
	close(news.release)
	fails(t, next.Wait(f.ctx), ErrNotWritten, ErrEarlierFailure)
	f.wantLog("a:1")
}

func TestRandomRejectionsLeaveNoGapAndNoFalseOutcome(t *testing.T) {
	t.Run("final", func(t *testing.T) { rejectAtRandom(t, kerr.InvalidRecord) })
	t.Run("final or resent", func(t *testing.T) { rejectAtRandom(t, kerr.InvalidRecord, kerr.MessageTooLarge) })
}

func rejectAtRandom(t *testing.T, rejections ...*kerr.Error) {
	t.Helper()
	cfg := Config{MaxBatchBytes: 1024, MaxBufferedBytes: 64 << 10}
	f := setUp(t, testkafka.Fake(t), cfg)
	random := rand.New(rand.NewPCG(1, 2))
	for _, err := range rejections {
		f.kafka.Fake.Fault(kfake.Fault{Keys: produceKey, Err: err, Count: -1, When: func(kmsg.Request) bool { return random.IntN(8) == 0 }})
	}

	const senders, rounds, length = 4, 60, 200
	var (
		sending sync.WaitGroup
		written [senders][]string
	)
	for s := range senders {
		sending.Go(func() {
			for round := range rounds {
				history := make([]*Delivery, length)
				for i := range history {
					history[i] = f.SendAsync(f.ctx, fmt.Sprintf("%d:%d/%d", s, round, i))
				}
				failed := false
				for i, d := range history {
					err := d.Wait(f.ctx)
					if err == nil {
						written[s] = append(written[s], fmt.Sprintf("%d:%d/%d", s, round, i))
					}
					if failed && err == nil {
						t.Errorf("record %d of sender %d, round %d, was written after a failure", i, s, round)
						return
					}
					failed = err != nil
				}
			}
		})
	}
	sending.Wait()
	var logged [senders][]string
	for _, v := range f.logged() {
		logged[v[0]-'0'] = append(logged[v[0]-'0'], v)
	}
	for s := range senders {
		if n := len(written[s]); n == 0 || n == rounds*length || !slices.Equal(logged[s], written[s]) {
			t.Errorf("sender %d had %d of %d confirmed, and the log has %d", s, n, rounds*length, len(logged[s]))
		}
	}
	succeeds(t, f.client.Close(f.ctx))
	if keys, blocks := len(f.state.keys), f.blockedKeys(); keys+blocks > 0 || !f.client.space.TryAcquire(64<<10) {
		t.Errorf("%d keys and %d blocks, or some buffer space, outlived their records", keys, blocks)
	}
	if unplaced, broken := f.state.unplaced, f.state.partitions[0].refusedKeys; unplaced != 0 || broken != 0 {
		t.Errorf("%d records still count as unplaced, and %d keys as broken", unplaced, broken)
	}
}

func TestTooManyFailedKeysBlockOnlyTheirTopicInBoundedMemory(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{})
	const n = 2 * maxBlockedKeys
	for i := range n {
		f.SendAsync(f.ctx, fmt.Sprint(i, ":bad"))
	}
	if keys, listed := f.blockedKeys(), len(f.client.unreported.forFlush.Records); keys > maxBlockedKeys || listed > maxListedFailures {
		t.Errorf("the client holds %d keys and %d failures", keys, listed)
	}
	succeeds(t, For(f.client, textTopic(f.kafka.Topic(1))).Send(f.ctx, "0:1"))
	fails(t, f.Send(f.ctx, fmt.Sprint(n-1, ":2")), ErrNotWritten, ErrEarlierFailure)
	if got := failuresOf(t, f.client.Flush(f.ctx)); got.NotWritten != n {
		t.Errorf("got %v, want %d failures", got, n)
	}
	f.send("0:2", "a:1")
}
