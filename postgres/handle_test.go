package postgres_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/broker"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keyweirtest"
	"github.com/keyweir/keyweir/postgres"
)

func TestRecordsGoFromKafkaToATableToKafkaOnceThroughAPoolOfOne(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		pool, out := l.db.NewPool(func(c *pgxpool.Config) { c.MaxConns = 1 }), topicNamed(l.kafka.Topic(1))
		l.load(60, 60)
		l.relay(pool)
		stop := l.consume(l.config(), l.handle(pool, bookAnd(func(ctx context.Context, tx pgx.Tx, m message) error {
			return postgres.Send(ctx, tx, out, m.Value)
		})))
		l.awaitRows(60)
		stop()
		l.awaitBacklog(0)
		l.expectOnce(60)
		if n := len(l.published(out)); n != 60 {
			l.t.Errorf("%d records were published, want 60", n)
		}
	})
}

func TestKeysRunInParallel(t *testing.T) {
	l := newLedger(newRig(t))
	l.produce(event{Key: "a"}, event{Key: "b"}, event{Key: "c"})
	var inside atomic.Int32
	l.consume(l.config(), l.handle(l.db.Pool, bookAnd(func(ctx context.Context, _ pgx.Tx, _ message) error {
		inside.Add(1)
		return broker.Await(ctx, func() bool { return inside.Load() == 3 })
	})))
	l.awaitRows(3)
}

// deafConn loses the answer to some commits.
type deafConn struct {
	net.Conn
	commits *atomic.Int32
	deaf    atomic.Bool
}

func (c *deafConn) Write(p []byte) (int, error) {
	if bytes.HasSuffix(p, []byte("commit\x00")) && c.commits.Add(1)%3 == 0 {
		c.deaf.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *deafConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.deaf.Load() {
		return 0, errors.Join(net.ErrClosed, c.Close())
	}
	return n, err
}

func TestACommitWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	overGroups(t, newRig, func(t *testing.T, l *ledger) {
		var commits, calls atomic.Int32
		pool := l.db.NewPool(func(c *pgxpool.Config) {
			c.ConnConfig.TLSConfig, c.ConnConfig.Fallbacks = nil, nil
			c.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, address)
				return &deafConn{Conn: conn, commits: &commits}, err
			}
		})
		n := 30
		if l.batch {
			n = 200
		}
		l.load(10, n)
		l.consume(l.config(), l.handle(pool, bookAnd(func(context.Context, pgx.Tx, message) error {
			calls.Add(1)
			return nil
		})))
		l.awaitRows(n)
		l.kafka.Log.Wait("unavailable")
		l.awaitDone(n)
		l.expectOnce(n)
		if int(calls.Load()) != n {
			t.Errorf("%d calls for %d records", calls.Load(), n)
		}
	})
}

func TestAnOutageSpendsNoAttempt(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		l.load(10, 40)
		inside, down := make(chan struct{}), make(chan struct{})
		enter := sync.OnceFunc(func() { close(inside) })
		l.consume(l.config(), l.handle(l.db.Pool, func(ctx context.Context, tx pgx.Tx, m message) error {
			enter()
			select {
			case <-down:
			case <-ctx.Done():
			}
			return consumer.Permanent(book(ctx, tx, m)) // even a handler that blames its record
		}))
		receive(l, inside)
		end := l.db.Outage()
		close(down)
		l.kafka.Log.Wait("unavailable")
		end()
		l.awaitRows(40)
		l.expectOnce(40)
	})
}

func TestConnectionsToAFormerPrimaryAreDropped(t *testing.T) {
	l := newLedger(newRig(t))
	var connections atomic.Int32
	pool := l.db.NewPool(func(c *pgxpool.Config) {
		c.MaxConns = 1
		c.AfterConnect = func(context.Context, *pgx.Conn) error { connections.Add(1); return nil }
	})
	l.consume(l.config(), l.handle(pool, book))
	l.produce(event{Key: "first"})
	l.awaitRows(1)
	for partition, key := range []string{"noticed at the marker", "noticed at a new partition's row"} {
		l.awaitMarkers(0)
		_, err := pool.Exec(l.ctx, `SET default_transaction_read_only = on`)
		l.must(err)
		l.kafka.Produce(l.record(int32(partition), event{Key: key}))
		l.awaitRows(partition + 2)
	}
	if connections.Load() != 3 {
		t.Errorf("%d connections, want 3", connections.Load())
	}
}

func TestDeadlocksAndSerializationFailuresAreRetried(t *testing.T) {
	for _, isolation := range []string{"read committed", "serializable"} {
		t.Run(isolation, func(t *testing.T) {
			t.Parallel()
			l := newLedger(newRig(t))
			l.db.Exec(`CREATE TABLE accounts AS SELECT id, 0 AS n FROM generate_series(0, 1) AS id`)
			pool := l.db.NewPool(func(c *pgxpool.Config) {
				c.ConnConfig.RuntimeParams["default_transaction_isolation"] = isolation
				c.ConnConfig.RuntimeParams["deadlock_timeout"] = "20ms"
			})
			l.produce(event{Key: "a", N: 0}, event{Key: "b", N: 1})
			var locked atomic.Int32
			l.consume(l.config(), l.handle(pool, bookAnd(func(ctx context.Context, tx pgx.Tx, m message) error {
				const add = `UPDATE accounts SET n = n + 1 WHERE id = $1 AND current_setting('transaction_isolation') = $2`
				if _, err := tx.Exec(ctx, add, m.Value.N, isolation); err != nil {
					return err
				}
				locked.Add(1)
				if err := broker.Await(ctx, func() bool { return locked.Load() >= 2 }); err != nil {
					return err
				}
				_, err := tx.Exec(ctx, add, 1-m.Value.N, isolation)
				return err
			})))
			l.awaitRows(2)
			l.expectOnce(2)
			if sum := l.db.Int(`SELECT sum(n) FROM accounts`); sum != 4 {
				t.Errorf("the accounts have %d, want 4", sum)
			}
		})
	}
}

func TestAHandlerThatFailsLeavesNothingBehind(t *testing.T) {
	out := topicNamed("out")
	failures := map[string]handler{
		"its own error": func(context.Context, pgx.Tx, message) error { return errors.New("its own error") },
		"a panic":       func(context.Context, pgx.Tx, message) error { panic("a panic") },
		"postgres.Send": func(ctx context.Context, _ pgx.Tx, m message) error {
			_ = consumer.Emit(consumer.For(ctx, m), out, m.Value) // even if it ignores the error
			return nil
		},
		"must not commit":       func(ctx context.Context, tx pgx.Tx, _ message) error { return tx.Commit(ctx) },
		"ended its transaction": func(ctx context.Context, tx pgx.Tx, _ message) error { return tx.Rollback(ctx) },
		"a statement had failed": func(ctx context.Context, tx pgx.Tx, _ message) error {
			_, _ = tx.Exec(ctx, `SELECT 1/0`)
			return nil
		},
		"still open": func(ctx context.Context, tx pgx.Tx, _ message) error {
			_, err := tx.Query(ctx, `SELECT 1`)
			return err
		},
		"violates unique constraint": func(ctx context.Context, tx pgx.Tx, _ message) error {
			_, err := tx.Exec(ctx, `INSERT INTO checked_late VALUES (1), (1)`)
			return err
		},
		"transaction_timeout": func(ctx context.Context, tx pgx.Tx, _ message) error { // as PostgreSQL 17 ends one
			_, err := tx.Exec(ctx, `DO $$ BEGIN RAISE SQLSTATE '25P04'; END $$`)
			return errors.Join(err, tx.Conn().Close(ctx))
		},
		"deadline exceeded": func(ctx context.Context, tx pgx.Tx, _ message) error {
			ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			_, err := tx.Exec(ctx, `SELECT pg_sleep(5)`)
			return err
		},
	}
	overGroups(t, newRig, func(t *testing.T, l *ledger) {
		l.db.Exec(`CREATE TABLE checked_late (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
		cfg, failed := l.configThatDrops()
		l.consume(cfg, l.handle(l.db.Pool, bookAnd(func(ctx context.Context, tx pgx.Tx, m message) error {
			return failures[m.Key](ctx, tx, m)
		})))
		for cause := range failures {
			l.produce(event{Key: cause})
			wantError(t, receive(l, failed), cause)
		}
		l.expectOnce(0)
		l.awaitMarkers(0)
	})
}

func TestBatchErrorsRollTheBatchBackAndTheOthersRunAgain(t *testing.T) {
	for _, shared := range []bool{false, true} {
		l := newLedger(newRig(t))
		l.shared = shared
		l.produce(event{"a", 0, ""}, event{"b", 0, ""}, event{"a", 1, ""}, event{"c", 0, ""}, event{"a", 2, ""}, event{"b", 1, ""})
		cfg, failed := l.configThatDrops()
		var deferred atomic.Bool
		l.consume(cfg, postgres.HandleBatch(l.db.Pool, l.topic, consumer.Batch{MaxRecords: 6, MaxWait: 200 * time.Millisecond},
			func(ctx context.Context, tx pgx.Tx, messages []message) error {
				for i, m := range messages {
					switch err := book(ctx, tx, m); {
					case err != nil:
						return err
					case m.Value == event{"a", 1, ""} && !deferred.Swap(true):
						return consumer.BatchErrors{i: consumer.Defer(time.Millisecond)}
					case m.Key == "c":
						return consumer.BatchErrors{i: errors.New("bad " + m.Key)}
					}
				}
				return consumer.BatchErrors{0: nil}
			}))
		wantError(t, receive(l, failed), "bad c")
		l.awaitRows(5)
		l.awaitDone(6)
		l.expectOnce(5)
		if n := l.db.Int(`SELECT count(*) FROM ledger WHERE key = 'c'`); n != 0 {
			t.Error("the failed record is in the ledger")
		}
	}
}

// awaitDone waits until the group has finished so many records.
func (l *ledger) awaitDone(n int) {
	l.t.Helper()
	testkafka.Eventually(l.t, "the group to finish", func() bool {
		var done int64
		if l.shared {
			groups, _ := l.kafka.Admin.DescribeShareGroupOffsets(l.ctx, l.group)
			ends, _ := l.kafka.Admin.ListEndOffsets(l.ctx, l.topic.Name())
			for partition, o := range groups[l.group].Offsets[l.topic.Name()] {
				if o.Lag >= 0 { // Kafka's stored start offset can stay behind what is done
					done += ends[l.topic.Name()][partition].Offset - o.Lag
				} else {
					done += max(0, o.StartOffset)
				}
			}
		} else {
			offsets, _ := l.kafka.Admin.FetchOffsets(l.ctx, l.group)
			offsets.Each(func(o kadm.OffsetResponse) { done += max(0, o.At) })
		}
		return done == int64(n)
	})
}

func (l *ledger) commitAsOperator(offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(l.topic.Name(), 0, offset, -1)
	l.must(l.kafka.Admin.CommitAllOffsets(l.ctx, l.group, offsets))
}

func TestAHeldKeyKeepsMarkersWhichOutliveItsCheckpoint(t *testing.T) {
	l := newLedger(newRig(t))
	l.produce(series("a", 0, 3)...)
	l.produce(event{Key: "held"})
	l.produce(series("a", 3, 8)...)
	stop := l.consume(l.config(), l.handle(l.db.Pool, bookAnd(func(_ context.Context, _ pgx.Tx, m message) error {
		if m.Key == "held" {
			return consumer.Defer(time.Hour)
		}
		return nil
	})))
	l.awaitRows(8)
	l.awaitMarkers(5)
	stop()
	l.commitAsOperator(3) // as if the member had crashed before it could commit more
	l.consume(l.config(), l.handle(l.db.Pool, book))
	l.awaitDone(9)
	l.expectOnce(9)
	l.awaitMarkers(0)
	if l.kafka.Log.Count("floor") > 0 {
		t.Error("a repeat above the floor was reported")
	}
}

func TestACommitBelowTheFloorIsReportedAndRepeatsNothing(t *testing.T) {
	for name, lose := range map[string]func(*ledger){
		"reset": func(l *ledger) { l.commitAsOperator(2) },
		"expired": func(l *ledger) {
			_, err := l.kafka.Admin.DeleteGroup(l.ctx, l.group)
			l.must(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLedger(newRig(t))
			h := l.handle(l.db.Pool, book)
			l.produce(series("a", 0, 5)...)
			stop := l.consume(l.config(), h)
			l.awaitRows(5)
			l.awaitMarkers(0)
			stop()
			lose(l)
			l.produce(series("a", 5, 7)...)
			l.consume(l.config(), h)
			l.awaitRows(7)
			l.expectOnce(7)
			l.kafka.Log.Wait("ERROR", "below what the database has handled", "floor=5")
		})
	}
}

func TestEachGroupHasItsOwnMarkers(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		h := l.handle(l.db.Pool, book)
		l.produce(series("a", 0, 3)...)
		for range 2 {
			l.db.Exec(`DELETE FROM ledger`)
			l.group = testkafka.Name("group")
			stop := l.consume(l.config(), h)
			l.awaitRows(3)
			stop()
		}
	})
}

func TestARecreatedTopicIsNotTakenForTheOldOne(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		for round, key := range []string{"old", "new"} {
			l.produce(series(key, 0, 4)...)
			stop := l.consume(l.config(), l.handle(l.db.Pool, book))
			l.awaitRows(4 * (round + 1))
			stop()
			if round == 0 {
				_, err := l.kafka.Admin.DeleteTopic(l.ctx, l.topic.Name())
				l.must(err)
				l.kafka.Client.PurgeTopicsFromClient(l.topic.Name())
				testkafka.Eventually(l.t, "the topic to be created again", func() bool {
					return broker.CreateTopic(l.ctx, l.kafka.Admin, l.topic.Name(), 3) == nil
				})
			}
		}
		l.expectOnce(8)
	})
}

func TestShareMarkersExpireByAge(t *testing.T) {
	l := newLedger(newRig(t))
	l.shared = true
	l.produce(series("a", 0, 3)...)
	stop := l.consume(l.config(), l.handle(l.db.Pool, book))
	l.awaitRows(3)
	stop()
	l.produce(series("b", 0, 2)...)
	l.consume(l.config(), l.handle(l.db.Pool, book, postgres.WithMarkerLifetime(time.Second)))
	l.awaitRows(5)
	l.awaitMarkers(3)
	if n := l.db.Int(`SELECT count(*) FROM keyweir_inbox_share WHERE expires_at > now() + interval '6 days'`); n != 3 {
		t.Errorf("%d markers have the default lifetime, want 3", n)
	}
}

func TestARequeuedRecordRunsAfterLaterOnes(t *testing.T) {
	t.Parallel()
	l := newLedger(newRig(t))
	l.shared = true
	l.produce(event{Key: "late"}, event{Key: "a"}, event{Key: "b"})
	var waited atomic.Bool
	stop := l.consume(l.config(), l.handle(l.db.Pool, bookAnd(func(_ context.Context, _ pgx.Tx, m message) error {
		if m.Key == "late" && !waited.Swap(true) {
			return consumer.Defer(5 * time.Second) // long enough to be set aside
		}
		return nil
	})))
	l.awaitRows(3)
	stop()
	l.expectOnce(3)
	if l.kafka.Count("keyweir."+l.group) == 0 {
		t.Error("the record did not go through the group's own topic")
	}
}

// The record is committed, but fails all the same, and comes back as a copy.
func TestACopyOfARecordThatHasTakenEffectIsKnown(t *testing.T) {
	t.Parallel()
	l := newLedger(newRig(t))
	l.shared = true
	l.produce(event{Key: "a"})
	cfg, results := l.config(), make(chan error, 10)
	var waited atomic.Bool
	cfg.Middleware = append(cfg.Middleware, func(ctx context.Context, _ []rawMessage, next func(context.Context) error) error {
		err := next(ctx)
		if results <- err; !waited.Swap(true) {
			return consumer.Defer(5 * time.Second)
		}
		return err
	})
	l.consume(cfg, l.handle(l.db.Pool, book))
	l.must(errors.Join(receive(l, results), receive(l, results)))
	l.expectOnce(1)
}

func TestTopicsThatMatchAPatternHaveTheirOwnMarkers(t *testing.T) {
	l := newLedger(newRig(t))
	first := l.topic.Name()
	l.produce(series("a", 0, 3)...)
	l.consume(l.config(), l.handle(l.db.Pool, book).Matching(regexp.MustCompile("^"+first)))
	l.awaitRows(3)
	l.topic = topicNamed(first + "-later")
	l.kafka.Create(l.topic.Name(), 1)
	l.produce(series("b", 0, 3)...)
	l.awaitRows(6)
	l.awaitMarkers(0)
	l.expectOnce(6)
}

func TestTransactionsAreDurableAndCannotIdleForEver(t *testing.T) {
	l := newLedger(newRig(t))
	pool := l.db.NewPool(func(c *pgxpool.Config) {
		c.ConnConfig.RuntimeParams["synchronous_commit"] = "off"
		c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec // as behind a pooler
	})
	settings := make(chan string, 1)
	h := l.handle(pool, func(ctx context.Context, tx pgx.Tx, _ message) error {
		var both string
		err := tx.QueryRow(ctx, `SELECT current_setting('synchronous_commit') || ' ' ||
			date_trunc('minute', current_setting('idle_in_transaction_session_timeout')::interval + '30s')`).Scan(&both)
		settings <- both
		return err
	})
	for want, h := range map[string]consumer.Handler{"on 00:01:00": h, "on 01:00:00": h.WithTimeout(time.Hour)} {
		l.produce(event{Key: "a"})
		stop := l.consume(l.config(), h)
		if got := receive(l, settings); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		stop()
	}
}

// Poolers such as PgBouncer need the modes that keep no prepared statements.
func TestARepeatIsKnownInEveryQueryMode(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		for i, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
			h := l.handle(l.db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode, c.MaxConns = mode, 2 }), book)
			n := 3 * (i + 1) // all but three are repeats
			l.own(h, aLog).read(0, 0, series("a", 0, n)...).finish(int64(n))
			l.expectOnce(n)
		}
	})
}

func TestMistakesInAHandlersSetUpAreNamed(t *testing.T) {
	l := newLedger(newRig(t))
	for want, h := range map[string]consumer.Handler{
		"the pool is nil":    postgres.Handle(nil, l.topic, book),
		"function is nil":    postgres.HandleBatch(l.db.Pool, l.topic, consumer.Batch{}, nil),
		"Tables.Prefix":      postgres.Handle(l.db.Pool, l.topic, book, postgres.Tables{Prefix: "\xff"}),
		"WithMarkerLifetime": postgres.Handle(l.db.Pool, l.topic, book, postgres.WithMarkerLifetime(30)),
	} {
		_, err := consumer.New(l.config(), h)
		wantError(t, err, want)
	}
	odd := postgres.Tables{Schema: `a "b" {inbox}`, Prefix: "'; [x] $1 "}
	h := postgres.Handle(l.db.Pool, l.topic, book, odd)
	c, err := consumer.New(l.config(), h)
	l.must(err)
	wantError(t, c.Run(l.ctx), "run postgres.Migrate")

	l.must(postgres.Migrate(l.ctx, l.db.Pool, odd))
	l.produce(event{Key: "a"})
	l.consume(l.config(), h)
	l.awaitRows(1)
}

func TestTheTestKitCommitsEveryCall(t *testing.T) {
	l := newLedger(newRig(t))
	r := l.record(0, event{Key: "a"})
	for _, l.batch = range []bool{false, true} {
		result := keyweirtest.Call(t, l.handle(l.db.Pool, book), keyweirtest.Record{Topic: r.Topic, Key: r.Key, Value: r.Value})
		if result.Outcome != keyweirtest.Done {
			t.Fatal(result)
		}
	}
	if n := l.db.Int(`SELECT count(*) FROM ledger`); n != 2 {
		t.Errorf("%d rows, want 2", n)
	}
}

func TestAfterARestoreOnlyWhatIsMissingTakesEffect(t *testing.T) {
	l := newLedger(newRig(t))
	l.produce(series("a", 0, 3)...)
	l.produce(event{Key: "held"})
	l.produce(series("a", 3, 5)...)
	var backedUp atomic.Bool
	h := l.handle(l.db.Pool, bookAnd(func(_ context.Context, _ pgx.Tx, m message) error {
		if m.Key == "held" && !backedUp.Load() {
			return consumer.Defer(20 * time.Millisecond)
		}
		return nil
	}))
	stop := l.consume(l.config(), h)
	l.awaitRows(5)
	l.awaitMarkers(2)
	tables := []string{"ledger", "keyweir_inbox", "keyweir_inbox_logs"}
	for _, table := range tables {
		l.db.Exec(`CREATE TABLE backup_` + table + ` AS TABLE ` + table)
	}
	backedUp.Store(true)
	l.produce(series("a", 5, 7)...)
	l.awaitDone(8)
	stop()

	for _, table := range tables {
		l.db.Exec(`TRUNCATE ` + table + `; INSERT INTO ` + table + ` TABLE backup_` + table)
	}
	l.commitAsOperator(0)
	l.consume(l.config(), h)
	l.awaitDone(8)
	l.expectOnce(8)
}

func TestMiddlewareSeesASuccessAsNil(t *testing.T) {
	overGroups(t, newRig, func(_ *testing.T, l *ledger) {
		l.produce(event{Key: "a"})
		cfg, results := l.config(), make(chan error, 10)
		cfg.Middleware = append(cfg.Middleware, func(ctx context.Context, _ []rawMessage, next func(context.Context) error) error {
			err := next(ctx)
			results <- err
			return err
		})
		l.consume(cfg, l.handle(l.db.Pool, book))
		l.must(receive(l, results))
	})
}
