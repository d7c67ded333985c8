package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// owner is a member without a group, so that a test decides what it reads and
// commits, and two can believe at once that they own a partition.
type owner struct {
	l         *ledger
	route     *engine.Route
	partition *sched.Partition
	commits   engine.PartitionTracker // nil in a share group
	stop      func()                  // cleans up markers for the last time
}

var aLog = engine.Assignment{ClusterID: "cluster", TopicID: [16]byte{1}}

func (l *ledger) own(h consumer.Handler, a engine.Assignment) *owner {
	e, err := engine.New(engine.Config{
		Cluster: l.kafka.Cluster, Group: l.group, Shared: l.shared, Concurrency: 4, BufferBytes: 64 << 20, Ordering: sched.ByKey,
		Retry: engine.Retry{InitialWait: 5 * time.Millisecond, MaxWait: 50 * time.Millisecond}, OnFlow: func() {},
	})
	l.must(err)
	o := &owner{l: l, route: e.AddRoute(engine.Handler(h).Spec())}
	stop, err := o.route.Tracker().Start(l.ctx)
	l.must(err)
	o.stop = sync.OnceFunc(stop)
	e.Start()
	o.partition, _ = o.route.Open(l.ctx, sched.Name{Topic: l.topic.Name()}, -1, nil)
	if !l.shared {
		o.commits = o.route.Tracker().Assigned(o.partition, a)
	}
	l.t.Cleanup(func() {
		o.partition.Drain(l.ctx)
		o.partition.Close()
		e.Close()
		o.stop()
	})
	return o
}

// read gives the owner records from an offset on.
func (o *owner) read(epoch int32, from int64, events ...event) *owner {
	records := make([]*kgo.Record, len(events))
	for i, e := range events {
		records[i] = o.l.record(0, e)
		records[i].LeaderEpoch, records[i].Offset, records[i].Timestamp = epoch, from+int64(i), time.UnixMilli(1e12)
	}
	o.route.Add(o.partition, records)
	return o
}

func (o *owner) finish(offset int64) *owner {
	o.l.t.Helper()
	testkafka.Eventually(o.l.t, fmt.Sprint("progress up to ", offset), func() bool {
		progress := o.partition.Progress()
		return progress != nil && progress.Offset() == offset
	})
	return o
}

// commit returns once the floor has followed.
func (o *owner) commit(epoch int32, offset int64) {
	o.l.t.Helper()
	o.commits.Committed(offset, epoch)
	testkafka.Eventually(o.l.t, "the floor to move", func() bool {
		return o.l.db.Int(`SELECT count(*) FROM keyweir_inbox_logs WHERE floor_epoch = $1 AND floor_offset = $2`, epoch, offset) > 0
	})
}

func (l *ledger) awaitLockWait() {
	l.t.Helper()
	testkafka.Eventually(l.t, "a statement to wait for a lock", func() bool {
		return l.db.Int(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) > 0
	})
}

func TestAFrozenMemberThatWakesRepeatsNothing(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		h := l.handle(l.db.Pool, book)
		frozen := l.own(h, aLog).read(0, 0, series("a", 0, 2)...).finish(2)
		next := l.own(h, aLog).read(0, 0, series("a", 0, 6)...).finish(6)
		if !l.shared {
			next.commit(0, 4)
			l.awaitMarkers(2)
			frozen.commits.Committed(2, 0) // the floor does not go back
			frozen.stop()
		}
		frozen.read(0, 2, series("a", 2, 8)...).finish(8)
		next.read(0, 6, series("a", 6, 8)...).finish(8)
		l.expectOnce(8)
	})
}

// The insert has begun while the marker was there, and goes on once it has been deleted.
func TestAMarkerThatIsDeletedDuringAnInsertIsNotMissed(t *testing.T) {
	for _, isolation := range []string{"read committed", "repeatable read", "serializable"} {
		for _, n := range []int{1, 3} {
			t.Run(fmt.Sprint(isolation, "/", n), func(t *testing.T) {
				t.Parallel()
				l := newLedger(newRig(t))
				l.batch = n > 1
				pool := l.db.NewPool(func(c *pgxpool.Config) {
					c.ConnConfig.RuntimeParams["default_transaction_isolation"] = isolation
				})
				frozen := l.own(l.handle(pool, book), aLog).read(0, 0, event{Key: "first"}).finish(1)
				l.own(l.handle(pool, book), aLog).read(0, 1, series("a", 0, n)...).finish(int64(1 + n))

				cleaning := l.begin(l.topic)
				_, err := cleaning.Exec(l.ctx, `UPDATE keyweir_inbox_logs SET floor_epoch = 0, floor_offset = 9; DELETE FROM keyweir_inbox`)
				l.must(err)
				frozen.read(0, 1, series("a", 0, n)...)
				l.awaitLockWait()
				l.must(cleaning.Commit(l.ctx))
				frozen.finish(int64(1 + n))
				l.expectOnce(1 + n)
			})
		}
	}
}

func TestAMemberFrozenInsideItsTransactionLosesItsLocks(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		inside, thawed := make(chan struct{}), make(chan struct{})
		enter := sync.OnceFunc(func() { close(inside) })
		pool := l.db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["idle_in_transaction_session_timeout"] = "1s" })
		frozen := l.own(l.handle(pool, bookAnd(func(context.Context, pgx.Tx, message) error {
			enter()
			select {
			case <-thawed:
			case <-l.ctx.Done():
			}
			return nil
		})), aLog).read(0, 0, event{Key: "a"})
		receive(l, inside)
		l.own(l.handle(l.db.Pool, book), aLog).read(0, 0, series("a", 0, 2)...).finish(2)
		close(thawed)
		frozen.finish(1)
		l.expectOnce(2)
	})
}

func TestRecordsThatReplaceTruncatedOnesTakeEffect(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		h, old := l.handle(l.db.Pool, book), series("a", 0, 8)
		first := l.own(h, aLog).read(0, 0, old...).finish(8)
		if !l.shared {
			first.commit(0, 6)
		}
		// The new leader has only three of them.
		next := l.own(h, aLog).read(0, 0, old[:3]...).read(1, 3, series("b", 0, 5)...).finish(8)
		l.expectOnce(8 + 5)
		if !l.shared {
			next.commit(1, 4)
			l.awaitMarkers(4)
		}
		l.own(h, aLog).read(0, 0, old...).finish(8) // a member that slept through it all
		l.expectOnce(8 + 5)
	})
}

func TestWhichLogsAreTheSame(t *testing.T) {
	l := newLedger(newRig(t))
	for i, step := range []struct {
		log   engine.Assignment
		fresh bool
	}{
		{engine.Assignment{}, true}, {aLog, false}, // the brokers begin to give IDs
		{engine.Assignment{ClusterID: "cluster", TopicID: [16]byte{2}}, true},
		{engine.Assignment{ClusterID: "another", TopicID: aLog.TopicID}, true},
		{aLog, false},
	} {
		l.db.Exec(`DELETE FROM ledger`)
		l.own(l.handle(l.db.Pool, book), step.log).read(0, 0, event{Key: "a"}).finish(1)
		if fresh := l.db.Int(`SELECT count(*) FROM ledger`) == 1; fresh != step.fresh {
			t.Errorf("step %d: took effect: %v", i, fresh)
		}
	}
}

func TestAnInheritedCommitDoesNotRaiseTheFloor(t *testing.T) {
	l := newLedger(newRig(t))
	pastTheEnd := aLog
	pastTheEnd.Start = 1000
	first := l.own(l.handle(l.db.Pool, book), pastTheEnd).read(0, 0, event{Key: "a"}).finish(1)
	first.commits.Committed(1000, 7)
	first.stop()
	l.own(l.handle(l.db.Pool, book), aLog).read(0, 0, series("a", 0, 3)...).finish(3)
	l.expectOnce(3)
}

func TestOnlyARewindLetsRecordsTakeEffectAgain(t *testing.T) {
	l := newLedger(newRig(t))
	h, events := l.handle(l.db.Pool, book), series("a", 0, 6)
	l.own(h, aLog).read(0, 0, events...).finish(6).commit(0, 5)
	sleeper := l.own(h, aLog)
	sleeper.commits.Committed(5, 0)

	l.db.Exec(`DELETE FROM ledger`)
	rewound := aLog
	rewound.Rewind = 17
	l.own(h, rewound).read(0, 0, events[:2]...).finish(2).commit(0, 1)
	sleeper.read(0, 1, events[1]).finish(2)
	sleeper.commits.Committed(6, 0) // an answer that was on its way
	sleeper.stop()
	l.own(h, rewound).read(0, 0, events[:4]...).finish(4)
	l.own(h, aLog).read(0, 0, events...).finish(6) // the offsets have expired, and with them the rewind's number
	l.expectOnce(6)
}

func TestAPartitionWhoseRowIsLostGetsANewOne(t *testing.T) {
	l := newLedger(newRig(t))
	o := l.own(l.handle(l.db.Pool, book), aLog).read(0, 0, event{Key: "a"}).finish(1)
	l.db.Exec(`TRUNCATE keyweir_inbox_logs, keyweir_inbox`)
	o.read(0, 1, event{Key: "b"}).finish(2).commit(0, 2)
	l.expectOnce(2)
}

func TestManyMarkersGoInSteps(t *testing.T) {
	l := newLedger(newRig(t))
	o := l.own(l.handle(l.db.Pool, book), aLog).read(0, 0, event{Key: "a"}).finish(1)
	l.db.Exec(`INSERT INTO keyweir_inbox SELECT id, 0, n FROM keyweir_inbox_logs, generate_series(1, 25000) AS n`)
	o.commit(0, 25_000)
	l.awaitMarkers(1)
}

// slowCommits is a pool's tracer. It holds back a handler's commit, once it has succeeded, until its call has timed out.
type slowCommits struct{}

type commitKey struct{}

func (slowCommits) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	return context.WithValue(ctx, commitKey{}, strings.EqualFold(data.SQL, "commit"))
}

func (slowCommits) TraceQueryEnd(ctx context.Context, conn *pgx.Conn, _ pgx.TraceQueryEndData) {
	if data := conn.PgConn().CustomData(); ctx.Value(commitKey{}) == true && data["booked"] == true {
		delete(data, "booked")
		<-ctx.Done()
	}
}

func TestACommitThatOutlastsTheTimeLimitIsNoFailure(t *testing.T) {
	l := newLedger(newRig(t))
	l.produce(event{Key: "a"})
	pool := l.db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.Tracer = slowCommits{} })
	l.consume(l.config(), l.handle(pool, bookAnd(func(_ context.Context, tx pgx.Tx, _ message) error {
		tx.Conn().PgConn().CustomData()["booked"] = true
		return nil
	})).WithTimeout(2*time.Second))
	l.awaitDone(1)
	l.expectOnce(1)
}
