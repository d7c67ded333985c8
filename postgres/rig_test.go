package postgres_test

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/dev/testpostgres"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/postgres"
)

// event is the Nth thing that happened to a key.
type event struct {
	Key string
	N   int
	Pad string `json:",omitempty"`
}

type eventTopic = keyweir.Topic[string, event]

func topicNamed(name string) eventTopic {
	return keyweir.NewTopic(name, keying.String[string]("thing"), func(e event) string { return e.Key })
}

// rig is a migrated database, a cluster and a topic.
type rig struct {
	t     testing.TB
	ctx   context.Context
	db    *testpostgres.Database
	kafka *testkafka.Cluster
	topic eventTopic
}

func newRig(t testing.TB) *rig {
	db := testpostgres.New(t)
	return rigOn(t, db, testkafka.New(t))
}

// newFakeRig is for tests that inject faults into Kafka.
func newFakeRig(t testing.TB) *rig {
	db := testpostgres.New(t)
	return rigOn(t, db, testkafka.Fake(t))
}

func rigOn(t testing.TB, db *testpostgres.Database, kafka *testkafka.Cluster) *rig {
	r := &rig{t: t, ctx: testkafka.Context(t), db: db, kafka: kafka, topic: topicNamed(kafka.Topic(3))}
	r.must(postgres.Migrate(r.ctx, db.Pool))
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// relay runs a relay until stop is called or the test ends.
func (r *rig) relay(pool *pgxpool.Pool, opts ...postgres.Option) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	cluster := r.kafka.Cluster
	running.Go(func() {
		if err := postgres.Relay(ctx, pool, cluster, opts...); err != nil {
			r.t.Errorf("Relay: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

// begin sends events in a transaction that it leaves open.
func (r *rig) begin(topic eventTopic, events ...event) pgx.Tx {
	r.t.Helper()
	tx, err := r.db.Pool.Begin(r.ctx)
	r.must(err)
	r.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	for _, e := range events {
		r.must(postgres.Send(r.ctx, tx, topic, e))
	}
	return tx
}

func (r *rig) send(topic eventTopic, events ...event) {
	r.t.Helper()
	r.must(r.begin(topic, events...).Commit(r.ctx))
}

// fill inserts rows as Send would, with values of 200 bytes and 10,000 keys.
func (r *rig) fill(topic eventTopic, rows int) {
	r.db.Exec(`INSERT INTO keyweir_outbox (topic, key, value, size)
		SELECT $1, convert_to('k' || i % 10000, 'UTF8'), convert_to(rpad(md5(i::text), 200, md5((-i)::text)), 'UTF8'), 205
		FROM generate_series(1, $2::int) AS i`, topic.Name(), rows)
}

// series returns a key's events from one number up to, but without, another.
func series(key string, from, to int) (events []event) {
	for n := from; n < to; n++ {
		events = append(events, event{Key: key, N: n})
	}
	return events
}

func (r *rig) awaitBacklog(rows int) {
	r.t.Helper()
	testkafka.Eventually(r.t, fmt.Sprint("a backlog of ", rows), func() bool {
		return r.db.Int(`SELECT count(*) FROM keyweir_outbox`) == rows
	})
}

func (r *rig) reader(topic string) *kgo.Client {
	cl, err := client.New(r.kafka.Cluster, nil, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	r.must(err)
	r.t.Cleanup(cl.Close)
	return cl
}

// published returns all that a read-committed reader finds in a topic, up to a mark that it writes to each partition.
func (r *rig) published(topic eventTopic) (records []*kgo.Record) {
	r.t.Helper()
	found, err := client.Check(r.ctx, r.kafka.Client, topic.Name())
	r.must(err)
	mark, left := testkafka.Name("mark"), found[topic.Name()].Partitions
	for p := range int32(left) {
		r.kafka.Produce(&kgo.Record{Topic: topic.Name(), Partition: p, Key: []byte("mark"), Value: []byte(mark)})
	}
	for cl := r.reader(topic.Name()); left > 0; {
		fetches := cl.PollFetches(r.ctx)
		r.must(fetches.Err())
		for record := range fetches.RecordsAll() {
			if string(record.Key) != "mark" {
				records = append(records, record)
			} else if string(record.Value) == mark {
				left--
			}
		}
	}
	return records
}

// expect checks that a topic has each key's events from 0 up to its count, once and in order, and no others.
func (r *rig) expect(topic eventTopic, counts map[string]int) {
	r.t.Helper()
	got := map[string]int{}
	for _, record := range r.published(topic) {
		e, err := topic.Codec().Decode(r.ctx, record.Value, record.Headers)
		r.must(err)
		if e.N != got[e.Key] {
			r.t.Fatalf("key %s has event %d where %d belongs", e.Key, e.N, got[e.Key])
		}
		got[e.Key]++
	}
	if !maps.Equal(got, counts) {
		r.t.Fatalf("got %v, want %v", got, counts)
	}
}

// refuseDeletes leaves published rows in the outbox, as a crash just after the Kafka commit does.
func (r *rig) refuseDeletes() (allow func()) {
	r.db.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no deletes''; END';
		CREATE TRIGGER refuse BEFORE DELETE ON keyweir_outbox FOR EACH ROW EXECUTE FUNCTION refuse()`)
	return func() { r.db.Exec(`DROP FUNCTION refuse CASCADE`) }
}

// freezer is a pool's tracer. It stops all use of the pool after a given statement.
type freezer struct {
	after          func(pgx.TraceBatchQueryData) bool
	once           sync.Once
	frozen, thawed chan struct{}
}

func (r *rig) poolThatFreezes(after func(pgx.TraceBatchQueryData) bool) (_ *pgxpool.Pool, frozen <-chan struct{}, thaw func()) {
	f := &freezer{after: after, frozen: make(chan struct{}), thawed: make(chan struct{})}
	thaw = sync.OnceFunc(func() { close(f.thawed) })
	context.AfterFunc(r.ctx, thaw)
	return r.db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.Tracer = f }), f.frozen, thaw
}

func (f *freezer) wait() {
	select {
	case <-f.frozen:
		<-f.thawed
	default:
	}
}

func (f *freezer) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	f.wait()
	return ctx
}

func (f *freezer) TraceBatchQuery(_ context.Context, _ *pgx.Conn, data pgx.TraceBatchQueryData) {
	if f.after(data) {
		f.once.Do(func() { close(f.frozen) })
	}
}

func (f *freezer) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData) { f.wait() }
func (f *freezer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (f *freezer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}
