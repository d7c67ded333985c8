package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

// receipt is the output for one record.
type receipt struct {
	Key     string
	Offset  int64
	Padding string `json:",omitempty"`
}

func receipts(topic string) keyweir.Topic[string, receipt] {
	return keyweir.NewTopic(topic, keying.String[string]("key"), func(r receipt) string { return r.Key })
}

func emitReceipt(ctx context.Context, topic string, m message) error {
	return consumer.Emit(ctx, receipts(topic), receipt{Key: m.Key, Offset: m.Offset})
}

// readCommitted returns all that a read-committed reader sees of a topic, once that is at least n records.
func (w *world) readCommitted(topic string, n int) (records []*kgo.Record) {
	w.t.Helper()
	cl, err := client.New(w.Cluster.Cluster, nil, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(50*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		w.t.Fatal(err)
	}
	defer cl.Close()
	ctx, next := testkafka.Context(w.t), map[int32]int64{}
	for read := 0; len(records) < n || read < w.Count(topic); {
		fetches := cl.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			w.t.Fatalf("read %d of %d records of %s: %v", len(records), n, topic, err)
		}
		for r := range fetches.RecordsAll() {
			read, next[r.Partition] = read+int(r.Offset+1-next[r.Partition]), r.Offset+1
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}

// wantReceipts checks for n receipts, each once and, in a consumer group, in its key's order.
func (w *world) wantReceipts(topic string, n int) {
	w.t.Helper()
	records, last := w.readCommitted(topic, n), map[string]int64{}
	if len(records) != n {
		w.t.Errorf("%d receipts, want %d", len(records), n)
	}
	for _, record := range records {
		r, err := receipts(topic).Codec().Decode(w.t.Context(), record.Value, nil)
		if before, ok := last[r.Key]; err != nil || r.Key != string(record.Key) || ok && r.Offset <= before && w.mode != shared {
			w.t.Fatalf("key %q has %+v after offset %d: %v", record.Key, r, before, err)
		}
		last[r.Key] = r.Offset
	}
}

func (w *world) exactConfig() consumer.Config {
	cfg := w.config()
	cfg.ExactlyOnce = true
	return cfg
}

// eitherGuarantee runs a test at least once in both kinds of group, and exactly once.
func eitherGuarantee(t *testing.T, test func(t *testing.T, w *world, cfg consumer.Config)) {
	t.Parallel()
	eachAtOnce(t, []string{"consumer group", "share group", "exactly once"}, func(t *testing.T, kind string) {
		w := newWorld(t, cooperative, testkafka.New(t))
		if kind == "share group" {
			w.mode = shared
		}
		cfg := w.config()
		cfg.ExactlyOnce = kind == "exactly once"
		test(t, w, cfg)
	})
}

func TestOnlyWhatASuccessfulCallEmitsIsSeen(t *testing.T) {
	eitherGuarantee(t, func(_ *testing.T, w *world, cfg consumer.Config) {
		in, out, n := w.Topic(2), w.Topic(3), 200
		cfg.CallTimeout = 2 * time.Second
		w.load(in, 2, 20, n)
		var tried sync.Map
		m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
			err := emitReceipt(ctx, out, m)
			if _, again := tried.LoadOrStore([2]int64{int64(m.Partition), m.Offset}, true); again || err != nil {
				return err
			}
			switch m.Offset {
			case 10, 11:
				return errors.New("not this time")
			case 20:
				return consumer.Defer(time.Millisecond)
			case 30:
				panic("not this time")
			case 99:
				<-ctx.Done()
			}
			return nil
		}))
		testkafka.Eventually(w.t, "the outputs to be counted", func() bool { return m.Status().Topics[0].Emitted >= int64(n) })
		m.stop()
		w.wantReceipts(out, n)
	})
}

func TestOutputsOfABatchBelongToTheirRecords(t *testing.T) {
	eitherGuarantee(t, func(t *testing.T, w *world, cfg consumer.Config) {
		in, out, n := w.Topic(1), w.Topic(1), 300
		w.load(in, 1, 7, n)
		var calls atomic.Int32
		m := w.start(cfg, consumer.HandleBatch(keyweir.RawTopic(in), consumer.Batch{MaxRecords: 50}, func(ctx context.Context, batch []message) error {
			failed := consumer.BatchErrors{}
			for i, m := range batch {
				if failed[i] = emitReceipt(consumer.For(ctx, m), out, m); m.Offset%40 == 3 && m.Attempt <= 2 {
					failed[i] = errors.New("not this time")
				}
			}
			if calls.Add(1) == 1 {
				if emitReceipt(ctx, out, batch[0]) == nil {
					t.Error("an output with no record was taken")
				}
				return nil
			}
			return failed
		}))
		testkafka.Eventually(t, "the outputs to be counted", func() bool { return m.Status().Topics[0].Emitted >= int64(n) })
		m.stop()
		w.wantReceipts(out, n)
	})
}

func TestEmitCarriesHeadersTombstonesAndTheTrace(t *testing.T) {
	eitherGuarantee(t, func(t *testing.T, w *world, cfg consumer.Config) {
		const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
		in, out := w.Topic(1), w.Topic(1)
		w.Produce(&kgo.Record{Topic: in, Key: []byte("a"), Value: []byte("v"),
			Headers: []kgo.RecordHeader{{Key: "traceparent", Value: []byte("00-" + trace + "-00f067aa0ba902b7-01")}}})
		kept := make(chan context.Context, 1)
		m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
			kept <- ctx
			return errors.Join(emitReceipt(ctx, out, m), consumer.EmitDelete(ctx, receipts(out), "a", consumer.WithHeader("why", []byte("done"))))
		}))
		records := w.readCommitted(out, 2)
		why, _ := keyweir.Headers(records[1].Headers).Get("why")
		parent, _ := keyweir.Headers(records[0].Headers).Get("traceparent")
		if records[1].Value != nil || string(records[1].Key) != "a" || string(why) != "done" || !strings.Contains(string(parent), trace) {
			t.Errorf("the outputs are %+v and %+v", records[0], records[1])
		}
		for _, ctx := range []context.Context{<-kept, t.Context()} {
			wantErrorNaming(t, emitReceipt(ctx, out, message{Key: "a"}), "still running")
		}
		m.stop()
	})
}

func TestOutputThatIsTooLargeFailsItsRecordEvenIfTheErrorIsIgnored(t *testing.T) {
	eitherGuarantee(t, func(t *testing.T, w *world, cfg consumer.Config) {
		in, out := w.Topic(1), w.Topic(1, "max.message.bytes=2000")
		cfg.DeadLetter = consumer.DeadLetter{Topic: w.Topic(1)}
		w.load(in, 1, 5, 200)
		m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
			r := receipt{Key: m.Key, Offset: m.Offset}
			if m.Offset == 7 {
				_ = consumer.Emit(ctx, receipts(out), r)
				r.Padding = strings.Repeat("x", 3000)
			}
			_ = consumer.Emit(ctx, receipts(out), r)
			return nil
		}))
		w.readCommitted(out, 199)
		letters := w.readCommitted(cfg.DeadLetter.Topic, 1)
		m.stop()
		w.wantReceipts(out, 199)
		if why, _ := keyweir.Headers(letters[0].Headers).Get("__dlq.errors.message"); len(letters) != 1 || !strings.Contains(string(why), "max.message.bytes") {
			t.Errorf("%d dead letters, the first because %s", len(letters), why)
		}
	})
}

func TestOutputsWaitForAMissingTopic(t *testing.T) {
	eitherGuarantee(t, func(_ *testing.T, w *world, cfg consumer.Config) {
		in, out := w.Topic(1), testkafka.Name("later")
		w.load(in, 1, 3, 30)
		m := w.start(cfg, raw(in, func(ctx context.Context, m message) error { return emitReceipt(ctx, out, m) }))
		w.Log.Wait("does not exist", out)
		w.Create(out, 1)
		w.readCommitted(out, 30)
		m.stop()
		w.wantReceipts(out, 30)
	})
}

func TestExactlyOnceHoldsThroughRebalancesAroundWaitingKeys(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		const keys, n = 6000, 12_000 // so many that the checkpoints go to the group's own topic
		in, out := w.Topic(2), w.Topic(2)
		var mended atomic.Bool
		handler := raw(in, func(ctx context.Context, m message) error {
			err := emitReceipt(ctx, out, m)
			if err == nil && !mended.Load() && strings.HasSuffix(m.Key, "1") || strings.HasSuffix(m.Key, "8") && !mended.Load() {
				return consumer.Defer(200 * time.Millisecond)
			}
			return err
		})
		members := []*member{w.start(w.exactConfig(), handler)}
		for round := range 4 {
			w.load(in, 2, keys, n/2)
			members = append(members, w.start(w.exactConfig(), handler))
			members[round+1].owns(1)
			members[round].stop()
		}
		mended.Store(true)
		w.awaitCommit(in, 0, n)
		w.awaitCommit(in, 1, n)
		members[4].stop()
		w.wantReceipts(out, 2*n)
		if members[4].Status().Transactions == 0 {
			t.Error("no transaction was counted")
		}
	})
}

func TestExactlyOnceRecoversFromEveryFailureOfATransaction(t *testing.T) {
	t.Parallel()
	faults := map[string]kfake.Fault{
		"stale generation":         {Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.IllegalGeneration, Count: 2},
		"timed out at offsets":     {Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.InvalidProducerEpoch, Count: 2},
		"timed out at the end":     {Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.ProducerFenced, Count: 2},
		"timed out at a record":    {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidProducerEpoch, Count: 2},
		"a batch is too large":     {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.MessageTooLarge},
		"still busy with the last": {Keys: []kmsg.Key{kmsg.TxnOffsetCommit, kmsg.AddOffsetsToTxn}, Err: kerr.ConcurrentTransactions, Count: 4},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, cooperative, testkafka.Fake(t))
			in, out := w.Topic(1), w.Topic(1)
			w.load(in, 1, 10, 100)
			w.Fake.Fault(fault)
			m := w.start(w.exactConfig(), raw(in, func(ctx context.Context, m message) error { return emitReceipt(ctx, out, m) }))
			w.awaitCommit(in, 0, 100)
			m.stop()
			w.wantReceipts(out, 100)
		})
	}
}

func TestExactlyOnceIsRefusedWithItsRemedyWhereItCannotWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shared, testkafka.Fake(t))
	handler := raw(w.Topic(1), func(context.Context, message) error { return nil })
	_, err := consumer.New(w.exactConfig(), handler)
	wantErrorNaming(t, err, "ExactlyOnce", "Share")

	w.mode = cooperative
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.TransactionalIDAuthorizationFailed, Count: -1})
	wantErrorNaming(t, w.start(w.exactConfig(), handler).result(), "kafka-acls.sh", fmt.Sprintf("'keyweir.%s.'", w.group))
}
