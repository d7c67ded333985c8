package table_test

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/replay"
	"github.com/keyweir/keyweir/table"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type shop struct {
	*testkafka.Cluster
	t     *testing.T
	topic string
}

func newShop(t *testing.T, cluster *testkafka.Cluster, configs ...string) *shop {
	t.Parallel()
	return &shop{cluster, t, cluster.Topic(2, configs...)}
}

// record is written "key=cents", "key=not a number" or, for a tombstone, "key".
func (s *shop) record(text string) *kgo.Record {
	key, cents, hasValue := strings.Cut(text, "=")
	r := &kgo.Record{Topic: s.topic, Partition: int32(key[0] % 2), Key: []byte(key)}
	if hasValue {
		r.Value = fmt.Appendf(nil, `{"SKU":%q,"Cents":%s}`, key, cents)
	}
	return r
}

func (s *shop) write(texts ...string) {
	for _, text := range texts {
		s.Produce(s.record(text))
	}
}

func (s *shop) open(opts ...table.Option) *table.Table[string, Price] {
	s.t.Helper()
	prices, err := table.Open(testkafka.Context(s.t), s.Cluster.Cluster, Prices.WithName(s.topic), opts...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(prices.Close)
	return prices
}

func contents(prices *table.Table[string, Price]) string {
	return fmt.Sprint(maps.Collect(prices.All()))
}

func (s *shop) want(prices *table.Table[string, Price], want string) {
	s.t.Helper()
	if got := contents(prices); got != want {
		s.t.Errorf("the table is %s, want %s", got, want)
	}
}

func TestOpenReturnsCaughtUpAlsoWhenTheLogEndsInAbortedRecords(t *testing.T) {
	s := newShop(t, testkafka.New(t), "cleanup.policy=compact")
	s.write("a=1", "b=2", "a=3", "c=4", "b")
	stale := s.record("a=1")
	stale.Headers = []kgo.RecordHeader{replay.For(s.topic, "some group")}
	s.Produce(stale)
	cl, err := client.New(s.Cluster.Cluster, nil, kgo.TransactionalID(s.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		t.Fatal(err)
	}
	defer cl.Close()
	ctx := testkafka.Context(t)
	if err := errors.Join(cl.BeginTransaction(), cl.ProduceSync(ctx, s.record("a=9")).FirstErr(), cl.EndTransaction(ctx, kgo.TryAbort)); err != nil {
		t.Fatal(err)
	}
	s.want(s.open(), "map[a:{a 3} c:{c 4}]")
}

func TestOpenReturnsForALogWhoseRecordsWereAllDeleted(t *testing.T) {
	s := newShop(t, testkafka.New(t))
	s.write("b=1", "b=2")
	var trim kadm.Offsets
	trim.AddOffset(s.topic, 0, 2, -1)
	if _, err := s.Admin.DeleteRecords(t.Context(), trim); err != nil {
		t.Fatal(err)
	}
	s.want(s.open(), "map[]")
}

func TestChangesAreReportedInOrderOnceGetShowsThem(t *testing.T) {
	s := newShop(t, testkafka.New(t))
	prices, changes := s.open(), make(chan string, 10)
	prices.OnChange(func(c table.Change[string, Price]) { changes <- fmt.Sprint(c.Key, c.Value.Cents, c.Deleted) })
	s.write("a=1", "a=2", "a")
	for _, want := range []string{"a1 false", "a2 false", "a0 true"} {
		select {
		case got := <-changes:
			if got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		case <-time.After(testkafka.Patience):
			t.Fatal("no change came")
		}
	}
	s.want(prices, "map[]")
	prices.Close()
	if err := prices.WaitFor(t.Context(), 0, 100); !errors.Is(err, table.ErrClosed) {
		t.Errorf("a wait on a closed table gave %v", err)
	}
}

func TestUndecodableRecordIsNeverHidden(t *testing.T) {
	s := newShop(t, testkafka.New(t))
	s.write("a=secret", "a=1", "b=2")
	prices := s.open()
	s.write("b=secret")
	s.Log.Wait("cannot be decoded", "offset=1")
	s.want(prices, "map[a:{a 1}]")
	_, err := table.Open(t.Context(), s.Cluster.Cluster, Prices.WithName(s.topic))
	if bad, ok := errors.AsType[table.Undecodable](err); !ok || bad.Offset != 1 || s.Log.Count("secret") > 0 {
		t.Errorf("Open gave %v", err)
	}
	if bad := s.open(table.AllowUndecodable()).Status().Undecodable; len(bad) != 1 {
		t.Errorf("the status lists %v", bad)
	}
	s.write("b")
	testkafka.Eventually(t, "a tombstone to mend the key", func() bool { return len(prices.Status().Undecodable) == 0 })
}

func TestTableOutlastsAnOutageAndSaysHowFarBehindItIs(t *testing.T) {
	s := newShop(t, testkafka.Fake(t))
	s.write("a=1")
	prices := s.open()
	outage := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError, Count: -1})
	if err := outage.Wait(testkafka.Context(t), 3); err != nil {
		t.Fatal(err)
	}
	testkafka.Eventually(t, "the lag to show", func() bool {
		s.write("a=2")
		return prices.Status().Lag > 0
	})
	s.write("a=3")
	outage.Remove()
	testkafka.Eventually(t, "the table to catch up", func() bool { return contents(prices) == "map[a:{a 3}]" })
}

func TestRecreatedTopicReplacesTheTablesContents(t *testing.T) {
	s := newShop(t, testkafka.New(t))
	s.write("a=1", "b=2")
	prices := s.open()
	if _, err := s.Admin.DeleteTopic(t.Context(), s.topic); err != nil {
		t.Fatal(err)
	}
	testkafka.Eventually(t, "the topic to be created again", func() bool {
		_, err := s.Admin.CreateTopic(t.Context(), 2, -1, nil, s.topic)
		return err == nil
	})
	testkafka.Eventually(t, "the old values to go", func() bool { return contents(prices) == "map[]" })
}

func TestMissingTopicFailsOpen(t *testing.T) {
	s := newShop(t, testkafka.New(t))
	if _, err := table.Open(t.Context(), s.Cluster.Cluster, Prices.WithName(s.topic+"-not")); err == nil || !strings.Contains(err.Error(), "does not exist") {
		t.Errorf("got %v", err)
	}
}
