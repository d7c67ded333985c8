package postgres_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/dev/testpostgres"
	"github.com/keyweir/keyweir/postgres"
)

const relaying, interrupted = "now relays the outbox", "the relay was interrupted"

func TestRowThatCommitsLateIsSentAndHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	r.relay(r.db.Pool)
	late := r.begin(r.topic, event{Key: "late"})
	for n := range 200 { // more gaps than the relay keeps apart
		r.must(r.begin(r.topic, event{Key: "rolled back"}).Rollback(r.ctx))
		r.send(r.topic, event{Key: "a", N: n})
	}
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 200})
	r.must(late.Commit(r.ctx))
	r.send(r.topic, event{Key: "late", N: 1})
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 200, "late": 2})
}

func TestEntitiesKeepTheOrderOfCommitsWhileRelaysComeAndGo(t *testing.T) {
	r := newRig(t)
	r.db.Exec(`CREATE TABLE things AS SELECT 'k' || i AS key, 0 AS n FROM generate_series(0, 9) AS i`)
	serializable := r.db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable" })
	errRollBack, done := errors.New("roll back"), make(chan struct{})
	var writers errgroup.Group
	for w := range uint64(4) {
		writers.Go(func() error {
			for random := rand.New(rand.NewPCG(w, 0)); ; {
				select {
				case <-done:
					return nil
				case <-r.ctx.Done():
					return r.ctx.Err()
				default:
				}
				err := pgx.BeginFunc(r.ctx, r.db.Pool, func(tx pgx.Tx) error {
					e := event{Key: fmt.Sprint("k", random.IntN(10))}
					if err := tx.QueryRow(r.ctx, `UPDATE things SET n = n + 1 WHERE key = $1 RETURNING n - 1`, e.Key).Scan(&e.N); err != nil {
						return err
					}
					if err := postgres.Send(r.ctx, tx, r.topic, e); err != nil || random.IntN(5) > 0 {
						return err
					}
					return errRollBack
				})
				if err != nil && !errors.Is(err, errRollBack) {
					return err
				}
			}
		})
	}
	for range 3 {
		first, second := r.relay(serializable), r.relay(serializable)
		for range 3 {
			from := r.db.Int(`SELECT receipt_offset FROM keyweir_outbox_relay`)
			testkafka.Eventually(t, "progress", func() bool { return r.db.Int(`SELECT receipt_offset FROM keyweir_outbox_relay`) > from+4 })
			r.db.Exec(`UPDATE keyweir_outbox_relay SET owner = NULL`) // as if its lease had run out
		}
		first()
		second()
	}
	close(done)
	r.must(writers.Wait())
	r.relay(serializable)
	r.awaitBacklog(0)
	want := map[string]int{}
	for i := range 10 {
		key := fmt.Sprint("k", i)
		want[key] = r.db.Int(`SELECT n FROM things WHERE key = $1`, key)
	}
	r.expect(r.topic, want)
}

func TestCrashBeforeTheDeleteRepeatsNothing(t *testing.T) {
	r := newRig(t)
	r.send(r.topic, series("a", 0, 5)...)
	allow := r.refuseDeletes()
	stop := r.relay(r.db.Pool)
	r.kafka.Log.Wait(interrupted, "no deletes")
	stop()
	r.expect(r.topic, map[string]int{"a": 5})
	allow()
	r.send(r.topic, event{Key: "a", N: 5})
	r.relay(r.db.Pool)
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 6})
}

func TestFrozenRelayThatWakesRepeatsNothing(t *testing.T) {
	r := newRig(t)
	r.send(r.topic, series("a", 0, 77)...)
	pool, frozen, thaw := r.poolThatFreezes(func(data pgx.TraceBatchQueryData) bool { return data.CommandTag.RowsAffected() == 77 })
	r.relay(pool)
	<-frozen
	r.db.Exec(`UPDATE keyweir_outbox_relay SET lease_until = now()`)
	stop := r.relay(r.db.Pool)
	r.awaitBacklog(0)
	stop()
	thaw()
	r.kafka.Log.Wait(interrupted)
	r.send(r.topic, event{Key: "a", N: 77})
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 78})
}

func TestFailedCommitLosesAndRepeatsNothing(t *testing.T) {
	r := newFakeRig(t)
	r.relay(r.db.Pool)
	r.kafka.Log.Wait(relaying)
	for i, answer := range []*kerr.Error{kerr.RequestTimedOut, kerr.UnknownServerError, kerr.ProducerFenced} {
		fault := r.kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: answer})
		r.send(r.topic, event{Key: "a", N: i})
		r.awaitBacklog(0)
		if fault.Hits() != 1 {
			t.Fatalf("%v was given %d times", answer, fault.Hits())
		}
	}
	r.expect(r.topic, map[string]int{"a": 3})
}

// Before Kafka 4.0, the lost request could arrive late and commit half of the next transaction.
func TestRelayTakesANewEpochAfterACommitThatGotNoAnswer(t *testing.T) {
	r := newFakeRig(t)
	r.relay(r.db.Pool)
	r.kafka.Log.Wait(relaying)
	r.kafka.Fake.ControlKey(int16(kmsg.EndTxn), func(kmsg.Request) (kmsg.Response, error, bool) {
		return nil, errors.New("the connection closes"), true
	})
	r.send(r.topic, event{Key: "a"})
	r.kafka.Log.Wait(interrupted, "got no answer")
	r.send(r.topic, event{Key: "a", N: 1})
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 2})
}

func TestRelayOutlastsOutagesOfEitherSide(t *testing.T) {
	r := newFakeRig(t)
	r.relay(r.db.NewPool(func(*pgxpool.Config) {}))
	r.kafka.Log.Wait(relaying)
	end := r.db.Outage()
	r.kafka.Log.Wait(interrupted, "not currently accepting connections")
	end()
	r.send(r.topic, event{Key: "a"})
	r.awaitBacklog(0)

	down := r.kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce, kmsg.InitProducerID}, Count: -1})
	r.send(r.topic, event{Key: "a", N: 1})
	r.kafka.Log.Wait(interrupted, "starting transactions")
	down.Remove()
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 2})
}

func TestRestoredDumpRepeatsNothingAndLosesNoRowWithAReusedNumber(t *testing.T) {
	r := newRig(t)
	r.send(r.topic, series("a", 0, 3)...)
	dump, err := exec.CommandContext(r.ctx, "pg_dump", r.db.URL).Output()
	r.must(err)
	stop := r.relay(r.db.Pool)
	for n := 3; n < 6; n++ {
		r.awaitBacklog(0)
		r.send(r.topic, event{Key: "a", N: n})
	}
	r.awaitBacklog(0)
	stop()

	r.db = testpostgres.New(t)
	restore := exec.CommandContext(r.ctx, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", r.db.URL)
	restore.Stdin = bytes.NewReader(dump)
	if out, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	r.send(r.topic, series("a", 6, 9)...)
	if n := r.db.Int(`SELECT max(seq) FROM keyweir_outbox`); n != 6 {
		t.Fatalf("the last row has number %d, so none was reused", n)
	}
	r.relay(r.db.Pool)
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 9})
}

func TestSequenceThatIsSetBackUnderARunningRelayLosesNothing(t *testing.T) {
	r := newRig(t)
	r.relay(r.db.Pool)
	r.send(r.topic, series("a", 0, 5)...)
	r.awaitBacklog(0)
	r.db.Exec(`TRUNCATE keyweir_outbox RESTART IDENTITY`)
	r.send(r.topic, series("a", 5, 10)...)
	r.awaitBacklog(0)
	r.db.Exec(`SELECT setval('keyweir_outbox_seq', 1)`)
	r.send(r.topic, series("a", 10, 12)...)
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 12})
}

func TestTwoServicesDoNotFenceEachOther(t *testing.T) {
	one := newRig(t)
	other := rigOn(t, testpostgres.New(t), one.kafka)
	one.relay(one.db.Pool)
	other.relay(other.db.Pool)
	for i, r := range []*rig{one, other, one, other} {
		r.send(r.topic, event{Key: "a", N: i / 2})
		r.awaitBacklog(0)
	}
	one.expect(one.topic, map[string]int{"a": 2})
	other.expect(other.topic, map[string]int{"a": 2})
	if one.kafka.Log.Count(interrupted) > 0 {
		t.Error("a relay was interrupted")
	}
}

func TestRelayFollowsANewID(t *testing.T) {
	r := newRig(t)
	r.relay(r.db.Pool)
	r.send(r.topic, event{Key: "a"})
	r.awaitBacklog(0)
	r.db.Exec(`UPDATE keyweir_outbox_relay SET id = DEFAULT, receipt_offset = DEFAULT`)
	r.send(r.topic, event{Key: "a", N: 1})
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 2})
	if n := r.kafka.Log.Count(relaying); n != 2 {
		t.Errorf("the relay started %d times, want once for each ID", n)
	}
}

func TestBatchEndsAtItsLimitOfBytes(t *testing.T) {
	r := newRig(t)
	events := series("a", 0, 20)
	for i := range events {
		events[i].Pad = strings.Repeat("x", 900_000)
	}
	r.send(r.topic, events...)
	pool, frozen, thaw := r.poolThatFreezes(func(data pgx.TraceBatchQueryData) bool { return data.CommandTag.RowsAffected() == 10 })
	r.relay(pool)
	select {
	case <-frozen:
	case <-r.ctx.Done():
		t.Fatal("no batch had the 10 rows that reach 8 MiB")
	}
	thaw()
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 20})
}

func TestMissingRightsInKafkaAreNamedAtTheStart(t *testing.T) {
	r := newFakeRig(t)
	r.kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed})
	wantError(t, postgres.Relay(r.ctx, r.db.Pool, r.kafka.Cluster), "--create --if-not-exists --topic 'keyweir.outbox.")
	r.kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.TransactionalIDAuthorizationFailed, Count: -1})
	wantError(t, postgres.Relay(r.ctx, r.db.Pool, r.kafka.Cluster), `transactional ID "keyweir.outbox.`)
}

func TestMetricsShowTheBacklogAndItsAge(t *testing.T) {
	r := newRig(t)
	reader := sdkmetric.NewManualReader()
	r.kafka.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	r.send(topicNamed(testkafka.Name("missing")), series("a", 0, 2)...)
	r.db.Exec(`UPDATE keyweir_outbox SET created_at = now() - interval '1 hour' WHERE seq = 1`)
	r.send(r.topic, series("a", 0, 3)...)
	r.relay(r.db.Pool)
	r.awaitBacklog(2)

	var collected metricdata.ResourceMetrics
	r.must(reader.Collect(r.ctx, &collected))
	got := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			got[m.Name] = float64(data.DataPoints[0].Value)
		case metricdata.Gauge[int64]:
			got[m.Name] = float64(data.DataPoints[0].Value)
		case metricdata.Gauge[float64]:
			got[m.Name] = data.DataPoints[0].Value
		}
	}
	age := got["keyweir.outbox.oldest.age"]
	if got["keyweir.outbox.published"] != 3 || got["keyweir.outbox.backlog"] != 2 || age < 3600 || age > 3700 {
		t.Errorf("got %v", got)
	}
}
