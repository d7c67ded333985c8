package consumer_test

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/broker"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/realkafka"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// These tests are about what can happen to a transaction.

// fate is what a member's network does with one request.
type fate string

const (
	delivered   fate = "delivered"
	requestLost fate = "request lost"
	answerLost  fate = "answer lost"
)

// tap has decide see each request that a member sends. It may block.
func tap(cfg *consumer.Config, decide func(key kmsg.Key, size int) fate) {
	cfg.Cluster.Options = append(cfg.Cluster.Options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &tappedConn{Conn: conn, decide: decide}, nil
	}))
}

type tappedConn struct {
	net.Conn
	decide func(kmsg.Key, int) fate
	deaf   atomic.Bool
}

// Write gets one whole request, which starts with its size and its key.
func (c *tappedConn) Write(p []byte) (int, error) {
	switch c.decide(kmsg.Key(binary.BigEndian.Uint16(p[4:])), len(p)) {
	case requestLost:
		return len(p), nil
	case answerLost:
		c.deaf.Store(true)
	default:
	}
	return c.Conn.Write(p)
}

func (c *tappedConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.deaf.Load() {
			return n, err
		}
	}
}

// stallFirst holds a member's first request of a kind until resume is called.
func stallFirst(t *testing.T, cfg *consumer.Config, stalled kmsg.Key) (reached <-chan struct{}, resume func()) {
	here, gate := make(chan struct{}), make(chan struct{})
	var seen atomic.Bool
	tap(cfg, func(key kmsg.Key, _ int) fate {
		if key == stalled && !seen.Swap(true) {
			close(here)
			_ = wait(t.Context(), gate)
		}
		return delivered
	})
	return here, sync.OnceFunc(func() { close(gate) })
}

func TestTransactionWhoseEndGetsNoAnswerIsNeitherLostNorRepeated(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []fate{requestLost, answerLost}, func(t *testing.T, lost fate) {
		w := newWorld(t, cooperative, testkafka.New(t))
		in, out := w.Topic(1), w.Topic(2)
		cfg, o := w.otelConfig()
		cfg.ExactlyOnce, cfg.DeadLetter.Topic = true, w.Topic(1)
		var ended, settled atomic.Bool
		tap(&cfg, func(key kmsg.Key, _ int) fate {
			if key == kmsg.InitProducerID && ended.Load() {
				settled.Store(true)
			}
			if key != kmsg.EndTxn || settled.Load() {
				return delivered
			}
			ended.Store(true)
			return lost
		})
		w.load(in, 1, 10, 50)
		m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
			if err := emitReceipt(ctx, out, m); m.Offset != 0 {
				return err
			}
			return consumer.Permanent(errors.New("a bad one"))
		}))
		testkafka.Eventually(t, "a transaction's end", ended.Load)
		w.load(in, 1, 10, 50)
		o.reaches("failed_transactions", 1)
		o.reaches("emitted", 99)
		o.rises("transactions")
		m.stop()
		w.wantReceipts(out, 99)
		w.wantLettersFor(cfg.DeadLetter.Topic, 0)
	})
}

func TestRebalanceInTheMiddleOfATransactionRepeatsNoOutput(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []string{"before the offsets", "before the end"}, func(t *testing.T, when string) {
		eachAtOnce(t, groupModes, func(t *testing.T, mode mode) {
			w := newWorld(t, mode, testkafka.New(t))
			in, out, cfg := w.Topic(2), w.Topic(2), w.exactConfig()
			stalled := kmsg.AddOffsetsToTxn
			if when == "before the end" {
				stalled = kmsg.EndTxn
			}
			reached, resume := stallFirst(t, &cfg, stalled)
			hook, revoked := hookEvents()
			cfg.Rebalance.OnRevoked = hook
			w.load(in, 2, 10, 100)
			first := w.start(cfg, emitting(in, out))
			await(t, "a transaction", reached)
			second := w.start(w.exactConfig(), emitting(in, out))
			await(t, "the revoke", revoked)
			resume()
			first.owns(1)
			second.owns(1)
			w.load(in, 2, 10, 100)
			w.awaitCommit(in, 0, 100)
			w.awaitCommit(in, 1, 100)
			first.stop()
			second.stop()
			w.wantReceipts(out, 200)
		})
	})
}

func TestRevokeDoesNotWaitForEverBehindATransactionThatCannotEnd(t *testing.T) {
	if testing.Short() {
		t.Skip("waits out the limit of a handover's commit")
	}
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	in, out, cfg := w.Topic(2), w.Topic(2), w.exactConfig()
	var stuck, mended atomic.Bool
	tap(&cfg, func(key kmsg.Key, _ int) fate {
		if key != kmsg.EndTxn || mended.Load() {
			return delivered
		}
		stuck.Store(true)
		return requestLost
	})
	w.load(in, 2, 10, 100)
	first := w.start(cfg, emitting(in, out))
	testkafka.Eventually(t, "a transaction's end", stuck.Load)
	second := w.start(w.exactConfig(), emitting(in, out))
	w.Log.Wait("partitions revoked")
	mended.Store(true)
	second.owns(1)
	w.awaitCommit(in, 0, 50)
	w.awaitCommit(in, 1, 50)
	first.stop()
	second.stop()
	w.wantReceipts(out, 100)
}

// The coordinator ends a transaction that has timed out as it does one whose ID another producer takes.
func TestMemberRecoversFromATransactionThatTheCoordinatorAborts(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn}, func(t *testing.T, stalled kmsg.Key) {
		w := newWorld(t, cooperative, testkafka.New(t))
		in, out, cfg := w.Topic(1), w.Topic(2), w.exactConfig()
		reached, resume := stallFirst(t, &cfg, stalled)
		w.load(in, 1, 10, 100)
		m := w.start(cfg, emitting(in, out))
		await(t, "a transaction", reached)
		listed, err := w.Admin.ListTransactions(t.Context(), nil, nil)
		for id := range listed {
			if strings.Contains(id, w.group) {
				cl, _ := client.New(w.Cluster.Cluster, nil, kgo.TransactionalID(id))
				_, _, err = cl.ProducerID(t.Context())
				cl.Close()
			}
		}
		if resume(); err != nil {
			t.Fatal(err)
		}
		w.awaitCommit(in, 0, 100)
		m.stop()
		w.wantReceipts(out, 100)
		if s := m.Status(); s.FailedTransactions == 0 || s.Topics[0].Finished != 100 {
			t.Errorf("%d transactions failed and %d records were finished, want some and 100", s.FailedTransactions, s.Topics[0].Finished)
		}
	})
}

func TestOutputsThatTakeTooLongForOneTransactionGoInSeveral(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	in, out, cfg := w.Topic(1), w.Topic(1), w.exactConfig()
	cfg.Concurrency, cfg.Rebalance.CommitInterval = 4, 500*time.Millisecond
	cfg.Cluster.Options = append(cfg.Cluster.Options, kgo.ProducerBatchCompression(kgo.NoCompression()))
	tap(&cfg, func(_ kmsg.Key, size int) fate {
		if size > 550_000 { // as good as lost, on a slow link
			return requestLost
		}
		return delivered
	})
	w.load(in, 1, 10, 70)
	m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
		return consumer.Emit(ctx, receipts(out), receipt{m.Key, m.Offset, strings.Repeat("x", 10_000)})
	}))
	w.awaitCommit(in, 0, 70)
	m.stop()
	w.wantReceipts(out, 70)
}

func TestBrokersThatAnswerSlowlyDoNotShrinkTransactions(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	in, out, cfg := w.Topic(1), w.Topic(1), w.exactConfig()
	cfg.Concurrency, cfg.Rebalance.CommitInterval = 4, 500*time.Millisecond
	tap(&cfg, func(key kmsg.Key, _ int) fate {
		if key == kmsg.Produce || key == kmsg.AddOffsetsToTxn || key == kmsg.TxnOffsetCommit || key == kmsg.EndTxn {
			time.Sleep(700 * time.Millisecond) // the brokers' delay
		}
		return delivered
	})
	w.load(in, 1, 10, 20)
	m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
		return consumer.Emit(ctx, receipts(out), receipt{m.Key, m.Offset, strings.Repeat("x", 10_000)})
	}))
	w.awaitCommit(in, 0, 20)
	w.load(in, 1, 10, 80)
	w.awaitCommit(in, 0, 100)
	m.stop()
	w.wantReceipts(out, 100)
	if n := m.Status().Transactions; n > 7 {
		t.Errorf("two bursts of records took %d transactions", n)
	}
}

func TestOneTransactionThatRunsOutOfTimeRepeatsNoCall(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	in, out, cfg, j := w.Topic(1), w.Topic(1), w.exactConfig(), w.journal()
	cfg.Rebalance.CommitInterval = 500 * time.Millisecond
	var stalled atomic.Bool
	tap(&cfg, func(key kmsg.Key, _ int) fate {
		if key == kmsg.Produce && !stalled.Swap(true) {
			return requestLost
		}
		return delivered
	})
	w.load(in, 1, 10, 30)
	m := w.start(cfg, j.handle(in, func(ctx context.Context, m message) error {
		return consumer.Emit(ctx, receipts(out), receipt{m.Key, m.Offset, strings.Repeat("x", 100_000)})
	}))
	w.awaitCommit(in, 0, 30)
	m.stop()
	w.wantReceipts(out, 30)
	j.exactlyOnce(30)
}

func TestOutputsThatFillTheirRoomDoNotWaitForTheCommitInterval(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	in, out, cfg := w.Topic(1), w.Topic(1), w.exactConfig()
	cfg.Concurrency, cfg.BufferBytes, cfg.Rebalance.CommitInterval = 4, 1<<20, time.Hour
	w.load(in, 1, 10, 200)
	m := w.start(cfg, raw(in, func(ctx context.Context, m message) error {
		return consumer.Emit(ctx, receipts(out), receipt{m.Key, m.Offset, strings.Repeat("x", 10_000)})
	}))
	testkafka.Eventually(t, "every call", func() bool { return m.Status().Topics[0].Finished == 200 })
	m.stop()
	w.wantReceipts(out, 200)
}

// halfDeferred is a topic with so many waiting keys that its checkpoint needs the group's own topic.
type halfDeferred struct {
	in, out string
	mended  atomic.Bool
}

const halfDeferredSize = 8000

func (w *world) halfDeferred() *halfDeferred {
	c := &halfDeferred{in: w.Topic(1), out: w.Topic(1)}
	w.load(c.in, 1, halfDeferredSize, halfDeferredSize)
	return c
}

// handler defers about half of the records, in no pattern that a checkpoint could shorten.
func (c *halfDeferred) handler() consumer.Handler {
	return raw(c.in, func(ctx context.Context, m message) error {
		if m.Offset*m.Offset%7919%2 == 1 && m.Offset < halfDeferredSize-1 && !c.mended.Load() {
			return consumer.Defer(time.Second)
		}
		return emitReceipt(ctx, c.out, m)
	})
}

func (w *world) limitCommitMetadata() {
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit, kmsg.TxnOffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1,
		When: func(req kmsg.Request) bool { return len(req.AppendTo(nil)) > 600 }})
}

func TestOutputsAreHeldBackWhileTheirCheckpointCannotBeStoredWhole(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	c, own := w.halfDeferred(), client.OwnTopic(w.group)
	w.limitCommitMetadata()
	w.Create(own, 1)
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: own, Err: kerr.TopicAuthorizationFailed, Count: -1})
	first := w.start(w.exactConfig(), c.handler())
	w.Log.Wait("cannot be stored whole", own)
	first.cancel()
	wantErrorNaming(t, first.result(), "last commit failed", own)

	c.mended.Store(true)
	second := w.start(w.exactConfig(), c.handler())
	w.awaitCommit(c.in, 0, halfDeferredSize)
	second.stop()
	w.wantReceipts(c.out, halfDeferredSize)
}

func TestPartitionWaitsUntilItsWholeCheckpointCanBeRead(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	c, own := w.halfDeferred(), client.OwnTopic(w.group)
	w.limitCommitMetadata()
	first := w.start(w.exactConfig(), c.handler())
	testkafka.Eventually(t, "every record to have had a call", func() bool {
		s := first.Status().Topics[0]
		return len(s.Partitions) == 1 && s.Finished+int64(s.Partitions[0].WaitingKeys) == halfDeferredSize
	})
	first.stop()

	c.mended.Store(true)
	ban := w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: own, Err: kerr.TopicAuthorizationFailed, Count: -1})
	second := w.start(w.exactConfig(), c.handler())
	second.owns(1)
	w.Log.Wait("is paused", "reset-offsets")
	if s := second.Status().Topics[0]; s.Partitions[0].PausedBy != consumer.LimitCheckpoint || s.Finished > 0 {
		t.Errorf("the status is %+v", s)
	}
	ban.Remove()
	w.awaitCommit(c.in, 0, halfDeferredSize)
	second.stop()
	w.wantReceipts(c.out, halfDeferredSize)
}

func TestRenewalNeverDropsTheCheckpointThatOutputsDependOn(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a renewal")
	}
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	in, out := w.Topic(1), w.Topic(1)
	w.sendAroundHeld(in, 1)
	m := w.start(w.exactConfig(), raw(in, func(ctx context.Context, m message) error {
		return errors.Join(emitReceipt(ctx, out, m), refuseHeld(ctx, m))
	}))
	w.awaitHorizon(in, 0, aroundHeld)
	lowered := w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1,
		When: func(req kmsg.Request) bool {
			return *req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata != ""
		}})
	if err := lowered.Wait(testkafka.Context(t), 1); err != nil {
		t.Fatal(err)
	}
	w.Log.Wait("cannot be stored whole")
	if _, metadata := w.committed(in, 0); metadata == "" {
		t.Error("the checkpoint is gone")
	}
	m.cancel()
	wantErrorNaming(t, m.result(), "last commit failed")
}

func TestParkedKeysEmitOnceThroughAHandover(t *testing.T) {
	t.Parallel()
	const n = 12_000
	w := newWorld(t, cooperative, testkafka.New(t))
	in, out, cfg := w.Topic(1), w.Topic(2), w.exactConfig()
	cfg.BufferBytes = 1 << 20
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: in, Key: []byte{'a' + byte(i%4)}, Value: make([]byte, 300)}
	}
	w.Produce(records...)
	var reach atomic.Int64 // how far keys a and b may go
	handler := raw(in, func(ctx context.Context, m message) error {
		if err := emitReceipt(ctx, out, m); m.Key > "b" || m.Offset < reach.Load() {
			return err
		}
		return consumer.Defer(20 * time.Millisecond)
	})
	for _, upTo := range []int64{0, n / 2, n} {
		reach.Store(upTo)
		m := w.start(cfg, handler)
		w.readCommitted(out, int(n+upTo)/2)
		if s := m.Status().Topics[0]; upTo == 0 && s.Partitions[0].ParkedKeys == 0 {
			t.Errorf("no key was parked: %+v", s)
		}
		m.stop()
	}
	w.wantReceipts(out, n)
}

func TestExactlyOnceOnOneBrokerWithDefaultReplicationSaysWhatToSet(t *testing.T) {
	if !testkafka.Real() {
		t.Skip("starts its own Apache Kafka: go run ./internal/cmd/kafka -- go test ./...")
	}
	t.Parallel()
	// Start waits for a transaction log that will never be there, so the broker is used while it does.
	address, ended := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(ended)
		kafka, err := realkafka.Start(t.Context(), realkafka.Config{
			Properties: map[string]string{"transaction.state.log.replication.factor": "3", "transaction.state.log.min.isr": "2"},
			Advertise:  func(_ int, listen string) (string, error) { address <- listen; return listen, nil },
		})
		if err == nil {
			t.Errorf("the broker has transactions; closing it gave %v", kafka.Close())
		}
	}()
	t.Cleanup(func() { <-ended })
	w := newWorld(t, cooperative, testkafka.New(t))
	cfg := w.exactConfig()
	cfg.Cluster.Brokers = []string{await(t, "the broker's address", address)}
	cl, err := kgo.NewClient(kgo.SeedBrokers(cfg.Cluster.Brokers...))
	if err != nil {
		t.Fatal(err)
	}
	defer cl.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	admin := kadm.NewClient(cl)
	if err := broker.Await(ctx, func() bool { brokers, _ := admin.ListBrokers(ctx); return len(brokers) > 0 }); err != nil {
		t.Fatal(err)
	}
	if err := broker.CreateTopic(ctx, admin, "orders", 1); err != nil {
		t.Fatal(err)
	}
	wantErrorNaming(t, w.start(cfg, emitting("orders", "orders")).result(), "1 broker", "transaction.state.log.replication.factor=3")
}
