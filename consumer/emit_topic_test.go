package consumer_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// These tests are about output topics that do not take what a handler has emitted.

func emitting(in, out string) consumer.Handler {
	return raw(in, func(ctx context.Context, m message) error { return emitReceipt(ctx, out, m) })
}

// withAndWithoutTransactions runs a test in a consumer group, on a cluster from newCluster.
func withAndWithoutTransactions(
	t *testing.T, newCluster func(testing.TB, ...kfake.Opt) *testkafka.Cluster, test func(*world, consumer.Config),
) {
	t.Parallel()
	eachAtOnce(t, []string{"at least once", "exactly once"}, func(t *testing.T, kind string) {
		w := newWorld(t, cooperative, newCluster(t))
		cfg := w.config()
		cfg.ExactlyOnce = kind == "exactly once"
		cfg.Cluster.Options = append(cfg.Cluster.Options, kgo.ProducerBatchCompression(kgo.NoCompression()))
		test(w, cfg)
	})
}

// wantLettersFor checks the offsets of the records that have become dead letters, in any order.
func (w *world) wantLettersFor(topic string, offsets ...int) {
	w.t.Helper()
	got, want := map[string]int{}, map[string]int{}
	for _, letter := range w.readCommitted(topic, len(offsets)) {
		offset, _ := keyweir.Headers(letter.Headers).Get("__dlq.errors.offset")
		got[string(offset)]++
	}
	for _, offset := range offsets {
		want[fmt.Sprint(offset)]++
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Errorf("the dead letters by offset are %v, want %v", got, want)
	}
}

func (w *world) setLimit(topic, limit string) {
	w.t.Helper()
	ctx := testkafka.Context(w.t)
	if _, err := w.Admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "max.message.bytes", Value: &limit}}, topic); err != nil {
		w.t.Fatal(err)
	}
	testkafka.Eventually(w.t, "the topic's new limit", func() bool {
		settings, _ := client.Settings(ctx, w.Client, kmsg.ConfigResourceTypeTopic, topic)
		return settings["max.message.bytes"].Value == limit
	})
}

func TestOutputsWaitForATopicThatIsForbiddenWhileRunning(t *testing.T) {
	withAndWithoutTransactions(t, testkafka.Fake, func(w *world, cfg consumer.Config) {
		in, out := w.Topic(1), w.Topic(1)
		m := w.start(cfg, emitting(in, out))
		w.load(in, 1, 5, 20)
		w.awaitCommit(in, 0, 20)
		ban := w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: out, Err: kerr.TopicAuthorizationFailed, Count: -1})
		w.load(in, 1, 5, 20)
		w.Log.Wait("is forbidden", out)
		ban.Remove()
		w.awaitCommit(in, 0, 40)
		m.stop()
		w.wantReceipts(out, 40)
	})
}

func TestOutputsWaitForATopicThatIsDeletedWhileRunning(t *testing.T) {
	withAndWithoutTransactions(t, testkafka.New, func(w *world, cfg consumer.Config) {
		in, out := w.Topic(1), w.Topic(1)
		m := w.start(cfg, emitting(in, out))
		w.load(in, 1, 5, 20)
		w.awaitCommit(in, 0, 20)
		if _, err := w.Admin.DeleteTopic(w.t.Context(), out); err != nil {
			w.t.Fatal(err)
		}
		testkafka.Eventually(w.t, "the topic to be gone", func() bool {
			topics, err := w.Admin.ListTopics(w.t.Context())
			return err == nil && !topics.Has(out)
		})
		w.load(in, 1, 5, 30)
		w.Log.Wait("does not exist", out)
		w.Create(out, 1)
		w.awaitCommit(in, 0, 50)
		m.stop()
		w.wantReceipts(out, 30)
	})
}

func TestShrunkTopicFailsOnlyTheOutputsThatNoLongerFit(t *testing.T) {
	withAndWithoutTransactions(t, testkafka.New, func(w *world, cfg consumer.Config) {
		in, out := w.Topic(1), w.Topic(1)
		cfg.DeadLetter = consumer.DeadLetter{Topic: w.Topic(1)}
		padding := map[string]int{"large": 20_000, "just-fits": 9000}
		m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
			return consumer.Emit(ctx, receipts(out), receipt{m.Key, m.Offset, strings.Repeat("x", padding[m.Key])})
		}))
		w.send(in, 0, "large")
		w.awaitCommit(in, 0, 1)
		w.setLimit(out, "10000")
		w.send(in, 0, "a", "just-fits", "large", "b", "just-fits")
		w.readCommitted(out, 5)
		w.Log.Wait("max.message.bytes", out)
		if cfg.ExactlyOnce {
			w.awaitCommit(in, 0, 6)
			w.wantLettersFor(cfg.DeadLetter.Topic, 3)
			w.wantReceipts(out, 5)
		} else { // its call had succeeded, so it is held
			w.setLimit(out, "30000")
			w.awaitCommit(in, 0, 6)
			w.wantLettersFor(cfg.DeadLetter.Topic)
		}
		m.stop()
	})
}

func TestLargeOutputIsNotGivenUpBecauseItsTopicsLimitCouldNotBeRead(t *testing.T) {
	withAndWithoutTransactions(t, testkafka.Fake, func(w *world, cfg consumer.Config) {
		in, out := w.Topic(1), w.Topic(1, "max.message.bytes=3000000")
		w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Resource: out, Err: kerr.RequestTimedOut})
		w.send(in, 0, "a")
		w.start(cfg, raw(in, func(ctx context.Context, m message) error {
			return consumer.Emit(ctx, receipts(out), receipt{m.Key, m.Offset, strings.Repeat("x", 1_500_000)})
		}))
		w.awaitCommit(in, 0, 1)
		w.wantReceipts(out, 1)
	})
}

// A broker refuses a whole batch for one invalid record, and does not say which.
func TestInvalidOutputCostsNoOtherRecordItsOutput(t *testing.T) {
	withAndWithoutTransactions(t, testkafka.Fake, func(w *world, cfg consumer.Config) {
		in, out := w.Topic(1), w.Topic(1)
		cfg.DeadLetter = consumer.DeadLetter{Topic: w.Topic(1)}
		w.load(in, 1, 50, 100)
		w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: out, Err: kerr.InvalidRecord, Count: -1,
			When: func(req kmsg.Request) bool { return bytes.Contains(req.AppendTo(nil), []byte("against-the-rules")) }})
		bad := map[int64]string{77: "against-the-rules", 90: "against-the-rules"}
		if cfg.ExactlyOnce {
			bad[10] = bad[77] // its key has a later record
		}
		m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
			return consumer.Emit(ctx, receipts(out), receipt{m.Key, m.Offset, bad[m.Offset]})
		}))
		w.readCommitted(out, 100-len(bad))
		w.Log.Wait("INVALID_RECORD")
		if cfg.ExactlyOnce {
			w.awaitCommit(in, 0, 100)
			w.wantLettersFor(cfg.DeadLetter.Topic, 10, 77, 90)
		} else { // their calls had succeeded, so they are held
			w.awaitCommit(in, 0, 77)
			w.wantLettersFor(cfg.DeadLetter.Topic)
		}
		m.stop()
		w.wantReceipts(out, 100-len(bad))
	})
}

func TestStartingAgainForAnInvalidOutputIsNotTakenForACrash(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	in, out, cfg := w.Topic(1), w.Topic(1), w.exactConfig()
	cfg.DeadLetter.Topic = w.Topic(1)
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: out, Err: kerr.InvalidRecord, Count: -1})
	w.start(cfg, emitting(in, out))
	for n := range int64(3) {
		w.send(in, 0, "a")
		w.awaitCommit(in, 0, n+1)
	}
	w.wantLettersFor(cfg.DeadLetter.Topic, 0, 1, 2)
	if w.Log.Count("owners died") > 0 {
		t.Error("the member was taken for crashed")
	}
}

func TestOutputWithATimestampThatItsTopicRefusesFailsItsRecord(t *testing.T) {
	if !testkafka.Real() {
		t.Skip("the embedded broker has no limits on timestamps")
	}
	withAndWithoutTransactions(t, testkafka.New, func(w *world, cfg consumer.Config) {
		in, out := w.Topic(1), w.Topic(1, "message.timestamp.after.max.ms=3600000", "message.timestamp.before.max.ms=3600000")
		cfg.DeadLetter = consumer.DeadLetter{Topic: w.Topic(1)}
		w.load(in, 1, 5, 20)
		shift := map[int64]time.Duration{3: 2 * time.Hour, 4: time.Minute, 7: -2 * time.Hour}
		m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
			return consumer.Emit(ctx, receipts(out), receipt{Key: m.Key, Offset: m.Offset}, consumer.WithTimestamp(time.Now().Add(shift[m.Offset])))
		}))
		w.awaitCommit(in, 0, 20)
		m.stop()
		w.wantLettersFor(cfg.DeadLetter.Topic, 3, 7)
		w.wantReceipts(out, 18)
	})
}
