package keyweirtest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/keyweirtest"
	"github.com/keyweir/keyweir/producer"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

func orders(n int) (all []Order) {
	for i := range n {
		all = append(all, Order{OrderID(fmt.Sprint("o-", i)), i})
	}
	return all
}

func overGroups(t *testing.T, body func(t *testing.T, kafka *keyweirtest.Cluster, cfg consumer.Config)) {
	for name, cfg := range map[string]consumer.Config{
		"classic": {},
		"KIP-848": {Rebalance: rebalance.Config{Protocol: rebalance.KIP848}},
		"share":   {Share: &share.Config{}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kafka := keyweirtest.Start(t)
			kafka.CreateTopics(3, Orders.Name(), "dlq")
			cfg.Group, cfg.DeadLetter.Topic = "g", "dlq"
			body(t, kafka, cfg)
		})
	}
}

func TestWaitCaughtUpCoversRetriesAndWhatHandlersSend(t *testing.T) {
	overGroups(t, func(t *testing.T, kafka *keyweirtest.Cluster, cfg consumer.Config) {
		client, err := producer.New(producer.Config{Cluster: kafka.Cluster})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close(context.Background()) })
		var ended atomic.Int64
		cfg.Retry.InitialWait = 20 * time.Millisecond
		kafka.Run(cfg, consumer.Handle(Orders, func(ctx context.Context, m message) error {
			switch {
			case m.Attempt == 1:
				return errBoom
			case m.Value.Cents > 0:
				return producer.For(client, Orders).Send(ctx, Order{m.Key + "+", m.Value.Cents - 1})
			}
			ended.Add(1)
			return nil
		}))
		kafka.WaitCaughtUp("g") // with nothing to do
		keyweirtest.Send(kafka, Orders, orders(5)...)
		kafka.WaitCaughtUp("g")
		if n := ended.Load(); n != 5 {
			t.Errorf("%d of 5 chains had ended", n)
		}
	})
}

func TestDeadLettersNameTheirOriginAndCause(t *testing.T) {
	overGroups(t, func(t *testing.T, kafka *keyweirtest.Cluster, cfg consumer.Config) {
		cfg.Retry = consumer.Retry{MaxAttempts: 2, InitialWait: time.Millisecond}
		kafka.Run(cfg, returning(errBoom))
		keyweirtest.Send(kafka, Orders, orders(6)...)
		kafka.WaitCaughtUp("g")
		sources, letters := keyweirtest.Read(kafka, Orders), kafka.DeadLetters("dlq")
		if len(sources) != 6 || len(letters) != 6 {
			t.Fatalf("%d records and %d letters, want 6 of each", len(sources), len(letters))
		}
		for i, l := range letters {
			if m := sources[i]; l.Topic != "orders" || l.Partition != m.Partition || l.Offset != m.Offset ||
				string(l.Key) != string(m.Key) || l.Group != "g" || l.Attempts != 2 || l.Error != "boom" {
				t.Errorf("got %+v for %+v", l, m)
			}
		}
	})
}

func TestHandoverCancelsALongCallAndTheNextMemberRepeatsIt(t *testing.T) {
	overGroups(t, func(t *testing.T, kafka *keyweirtest.Cluster, cfg consumer.Config) {
		var calls atomic.Int64
		started := make(chan struct{})
		cfg.DrainTimeout = 10 * time.Millisecond
		member := kafka.Run(cfg, consumer.Handle(Orders, func(ctx context.Context, _ message) error {
			if calls.Add(1) == 1 {
				close(started)
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		keyweirtest.Send(kafka, Orders, orders(1)...)
		<-started
		old := member.Consumer
		member.Handover()
		kafka.WaitCaughtUp("g")
		if calls.Load() != 2 || old.Status().State != consumer.StateStopped || member.Consumer == old {
			t.Errorf("%d calls, and the old member is %s", calls.Load(), old.Status().State)
		}
	})
}

func TestAnotherMemberTakesOverFromAStoppedOne(t *testing.T) {
	overGroups(t, func(t *testing.T, kafka *keyweirtest.Cluster, cfg consumer.Config) {
		var seen sync.Map
		first := kafka.Run(cfg, returning(errBoom))
		kafka.Run(cfg, consumer.Handle(Orders, func(_ context.Context, m message) error { seen.Store(m.Key, true); return nil }))
		first.Stop()
		first.Stop()
		keyweirtest.Send(kafka, Orders, orders(20)...)
		kafka.WaitCaughtUp("g", Orders.Name())
		for _, o := range orders(20) {
			if _, ok := seen.Load(o.ID); !ok {
				t.Errorf("%s was not handled", o.ID)
			}
		}
	})
}

func TestRunAtLatestSeesExactlyWhatIsSentAfterIt(t *testing.T) {
	overGroups(t, func(t *testing.T, kafka *keyweirtest.Cluster, cfg consumer.Config) {
		var calls atomic.Int64
		keyweirtest.Send(kafka, Orders, orders(20)...)
		cfg.Start = consumer.Latest()
		kafka.Run(cfg, consumer.Handle(Orders, func(context.Context, message) error { calls.Add(1); return nil }))
		keyweirtest.Send(kafka, Orders, orders(1)...)
		kafka.WaitCaughtUp("g")
		if n := calls.Load(); n != 1 {
			t.Errorf("%d calls, want 1", n)
		}
	})
}

func TestSendPlacesKeysByTheTopicsPartitioner(t *testing.T) {
	kafka, topic := keyweirtest.Start(t), Orders.WithPartitioner(keying.Sarama)
	kafka.CreateTopics(5, topic.Name())
	if got := keyweirtest.Read(kafka, topic); len(got) != 0 {
		t.Fatalf("a new topic holds %v", got)
	}
	keyweirtest.Send(kafka, topic, orders(50)...)
	got := keyweirtest.Read(kafka, topic)
	if len(got) != 50 {
		t.Fatalf("read %d of 50", len(got))
	}
	for _, m := range got {
		if want := keying.Sarama.Partition([]byte(m.Key), 5); int(m.Partition) != want || m.Key != m.Value.ID {
			t.Errorf("got %+v, want partition %d", m, want)
		}
	}
}

func TestAbortedRecordsAreNeitherReadNorWaitedFor(t *testing.T) {
	overGroups(t, func(t *testing.T, kafka *keyweirtest.Cluster, cfg consumer.Config) {
		cl, err := kgo.NewClient(kgo.SeedBrokers(kafka.Brokers...), kgo.TransactionalID("tx"), kgo.DefaultProduceTopic("orders"))
		if err != nil {
			t.Fatal(err)
		}
		defer cl.Close()
		for _, commit := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
			record := kgo.KeyStringRecord("o-1", fmt.Sprintf(`{"id":"o-1","committed":%v}`, commit))
			if err := errors.Join(cl.BeginTransaction(), cl.ProduceSync(t.Context(), record).FirstErr(), cl.EndTransaction(t.Context(), commit)); err != nil {
				t.Fatal(err)
			}
		}
		if got := keyweirtest.Read(kafka, keyweir.RawTopic("orders")); len(got) != 1 || !strings.Contains(string(got[0].Value), "true") {
			t.Errorf("got %v, want the committed record", got)
		}
		kafka.Run(cfg, returning(nil))
		kafka.WaitCaughtUp("g")
	})
}

func TestReadLeavesOutWhatTheCodecSkips(t *testing.T) {
	kafka := keyweirtest.Start(t)
	kafka.CreateTopics(1, "orders")
	kafka.Write(keyweirtest.ExternalRecord(keyweir.RawTopic("orders"), "empty", nil), keyweirtest.Tombstone(Orders, "gone"))
	got := keyweirtest.Read(kafka, Orders.WithCodec(refusing{err: keyweir.ErrSkip}))
	if !slices.EqualFunc(got, []OrderID{"gone"}, func(m message, id OrderID) bool { return m.Key == id && m.Tombstone }) {
		t.Errorf("got %+v, want only the tombstone", got)
	}
}

func TestMistakesFailTheTestAtOnceAndNameTheCause(t *testing.T) {
	type cluster = *keyweirtest.Cluster
	missing, junk := Orders.WithName("missing"), keyweirtest.Record{Topic: "orders", Value: []byte("{")}
	for _, tt := range []struct {
		want string
		do   func(testing.TB, cluster)
	}{
		{"create it with CreateTopics", func(_ testing.TB, k cluster) { keyweirtest.Send(k, missing, Order{ID: "o"}) }},
		{"create it with CreateTopics", func(_ testing.TB, k cluster) { keyweirtest.Read(k, missing) }},
		{"create it with CreateTopics", func(_ testing.TB, k cluster) { k.WaitCaughtUp("g", "missing") }},
		{"TOPIC_ALREADY_EXISTS", func(_ testing.TB, k cluster) { k.CreateTopics(1, "orders") }},
		{"ID is empty", func(_ testing.TB, k cluster) { keyweirtest.Send(k, Orders, Order{}) }},
		{"use ExternalRecord", func(_ testing.TB, k cluster) { keyweirtest.Send(k, keyweir.RawTopic("orders"), nil) }},
		{"partition 0 offset 0", func(_ testing.TB, k cluster) { k.Write(junk); keyweirtest.Read(k, Orders) }},
		{"not a dead letter", func(_ testing.TB, k cluster) { k.Write(junk); k.DeadLetters("orders") }},
		{`no member of group "g"`, func(_ testing.TB, k cluster) { k.WaitCaughtUp("g") }},
		{"Group", func(_ testing.TB, k cluster) { k.Run(consumer.Config{}, returning(nil)) }},
		{"boom", func(_ testing.TB, k cluster) {
			k.Write(junk)
			hook := func(context.Context, rebalance.Event) error { return errBoom }
			k.Run(consumer.Config{Group: "g", Rebalance: rebalance.Config{OnAssigned: hook}}, returning(nil))
			k.WaitCaughtUp("g")
		}},
		{`the record is for topic "missing"`, func(t testing.TB, _ cluster) {
			keyweirtest.Call(t, returning(nil), keyweirtest.Tombstone(missing, "o"))
		}},
		{"make it with Handle", func(t testing.TB, _ cluster) { keyweirtest.Call(t, consumer.Handler{}, junk) }},
	} {
		got := failures(func(t testing.TB) {
			kafka := keyweirtest.Start(t)
			kafka.CreateTopics(1, "orders")
			tt.do(t, kafka)
		})
		if !strings.Contains(got, tt.want) || strings.Contains(got, "gave up") {
			t.Errorf("got %q, want %q", got, tt.want)
		}
	}
}
