package postgres_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/postgres"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

type (
	message    = consumer.Message[string, event]
	rawMessage = consumer.Message[[]byte, []byte]
	handler    = func(context.Context, pgx.Tx, message) error
)

// ledger is a rig with a group, and a table that has no defence of its own against repeats.
type ledger struct {
	*rig
	group         string
	shared, batch bool
}

func newLedger(r *rig) *ledger {
	r.db.Exec(`CREATE TABLE ledger (seq serial, key text, n integer)`)
	return &ledger{rig: r, group: testkafka.Name("group")}
}

// overGroups runs a test in both kinds of group, with both kinds of handler.
func overGroups(t *testing.T, newRig func(testing.TB) *rig, test func(*testing.T, *ledger)) {
	for _, name := range []string{"group", "group-batch", "share", "share-batch"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLedger(newRig(t))
			l.shared, l.batch = name[0] == 's', len(name) > len("group")
			test(t, l)
		})
	}
}

func book(ctx context.Context, tx pgx.Tx, m message) error {
	_, err := tx.Exec(ctx, `INSERT INTO ledger (key, n) VALUES ($1, $2)`, m.Key, m.Value.N)
	return err
}

// bookAnd books a record and then goes on with more.
func bookAnd(more handler) handler {
	return func(ctx context.Context, tx pgx.Tx, m message) error {
		if err := book(ctx, tx, m); err != nil {
			return err
		}
		return more(ctx, tx, m)
	}
}

// handle makes the ledger's kind of handler.
func (l *ledger) handle(pool *pgxpool.Pool, fn handler, opts ...postgres.HandleOption) consumer.Handler {
	if !l.batch {
		return postgres.Handle(pool, l.topic, fn, opts...)
	}
	return postgres.HandleBatch(pool, l.topic, consumer.Batch{MaxRecords: 20, MaxWait: 5 * time.Millisecond},
		func(ctx context.Context, tx pgx.Tx, messages []message) error {
			for _, m := range messages {
				if err := fn(ctx, tx, m); err != nil {
					return err
				}
			}
			return nil
		}, opts...)
}

// config fails the test if a record spends an attempt.
func (l *ledger) config() consumer.Config {
	cfg := consumer.Config{Cluster: l.kafka.Cluster, Group: l.group, Concurrency: 16}
	cfg.Retry = consumer.Retry{InitialWait: 5 * time.Millisecond, MaxWait: 100 * time.Millisecond, MaxAttempts: 1}
	cfg.DeadLetter.Drop = func(_ context.Context, f consumer.Failure) error {
		l.t.Errorf("the record at offset %d was given up: %v", f.Offset, f.Err)
		return nil
	}
	if l.shared {
		cfg.Share = &share.Config{}
	} else {
		cfg.Rebalance = rebalance.Config{HeartbeatInterval: 100 * time.Millisecond, CommitInterval: 50 * time.Millisecond}
	}
	return cfg
}

// configThatDrops gives a record one attempt, and passes its failure on.
func (l *ledger) configThatDrops() (consumer.Config, <-chan error) {
	cfg, failures := l.config(), make(chan error, 100)
	cfg.DeadLetter.Drop = func(_ context.Context, f consumer.Failure) error {
		failures <- f.Err
		return nil
	}
	return cfg, failures
}

// consume runs a member until stop is called or the test ends.
func (l *ledger) consume(cfg consumer.Config, h consumer.Handler) (stop func()) {
	l.t.Helper()
	c, err := consumer.New(cfg, h)
	l.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.Run(ctx); err != nil {
			l.t.Errorf("Run: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	l.t.Cleanup(stop)
	return stop
}

func (l *ledger) record(partition int32, e event) *kgo.Record {
	key, err := l.topic.Entity().Encode(e.Key)
	l.must(err)
	return &kgo.Record{Topic: l.topic.Name(), Partition: partition, Key: key, Value: fmt.Appendf(nil, `{"Key":%q,"N":%d}`, e.Key, e.N)}
}

// produce writes events to partition 0.
func (l *ledger) produce(events ...event) {
	var records []*kgo.Record
	for _, e := range events {
		records = append(records, l.record(0, e))
	}
	l.kafka.Produce(records...)
}

// load writes n events, of so many keys, to all partitions.
func (l *ledger) load(keys, n int) { l.loadFrom(0, keys, n) }

func (l *ledger) loadFrom(first, keys, n int) {
	var records []*kgo.Record
	for i := first; i < first+n; i++ {
		records = append(records, l.record(int32(i%keys%3), event{Key: fmt.Sprint("k", i%keys), N: i / keys}))
	}
	l.kafka.Produce(records...)
}

func (l *ledger) awaitRows(n int) {
	l.t.Helper()
	testkafka.Eventually(l.t, fmt.Sprint(n, " records in the ledger"), func() bool {
		return l.db.Int(`SELECT count(DISTINCT (key, n)) FROM ledger`) >= n
	})
}

func (l *ledger) markers() int {
	return l.db.Int(`SELECT (SELECT count(*) FROM keyweir_inbox) + (SELECT count(*) FROM keyweir_inbox_share)`)
}

func (l *ledger) awaitMarkers(n int) {
	l.t.Helper()
	testkafka.Eventually(l.t, fmt.Sprint(n, " markers"), func() bool { return l.markers() == n })
}

// expectOnce checks that the ledger has n records, each once, and each key's in order unless the group is a share group.
func (l *ledger) expectOnce(n int) {
	l.t.Helper()
	rows, different := l.db.Int(`SELECT count(*) FROM ledger`), l.db.Int(`SELECT count(DISTINCT (key, n)) FROM ledger`)
	if rows != n || different != n {
		l.t.Fatalf("the ledger has %d rows for %d records, want %d", rows, different, n)
	}
	late := l.db.Int(`SELECT count(*) FROM (SELECT n < lag(n) OVER (PARTITION BY key ORDER BY seq) AS late FROM ledger) AS l WHERE late`)
	if late > 0 && !l.shared {
		l.t.Fatalf("%d records are out of order", late)
	}
}

func receive[T any](l *ledger, c <-chan T) (v T) {
	l.t.Helper()
	select {
	case v = <-c:
	case <-l.ctx.Done():
		l.t.Fatal("gave up waiting")
	}
	return v
}
