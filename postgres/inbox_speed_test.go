package postgres_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/postgres"
)

// BenchmarkInbox inserts a row for each of b.N records, with 16 calls at once. Each round
// runs every way in turn, and the first is the yardstick. Run it with -benchtime 20000x.
func BenchmarkInbox(b *testing.B) {
	ways := []struct {
		name    string
		handler func(*ledger, *pgxpool.Pool) consumer.Handler
	}{
		{"by-hand", dedupeByHand},
		{"handle", func(l *ledger, pool *pgxpool.Pool) consumer.Handler { return postgres.Handle(pool, l.topic, book) }},
		{"batch", func(l *ledger, pool *pgxpool.Pool) consumer.Handler {
			return postgres.HandleBatch(pool, l.topic, consumer.Batch{}, bookAll)
		}},
	}
	var yardstick time.Duration
	for _, way := range ways {
		l := newLedger(newRig(b))
		l.ctx = b.Context()
		l.db.Exec(`CREATE TABLE seen (topic text, partition integer, record_offset bigint, PRIMARY KEY (topic, partition, record_offset))`)
		l.load(1000, b.N)
		took := l.timeToHandle(b.N, way.handler(l, l.db.NewPool(func(c *pgxpool.Config) { c.MaxConns = 16 })))
		l.expectOnce(b.N)
		b.ReportMetric(float64(b.N)/took.Seconds(), way.name+"-records/s")
		if yardstick == 0 {
			yardstick = took
		} else {
			b.ReportMetric(float64(yardstick)/float64(took), way.name+"/by-hand")
		}
	}
	b.ReportMetric(0, "ns/op")
}

// timeToHandle returns the time from the first call until n records are done.
func (l *ledger) timeToHandle(n int, h consumer.Handler) time.Duration {
	var began atomic.Pointer[time.Time]
	var done atomic.Int64
	took := make(chan time.Duration, 1)
	cfg := l.config()
	cfg.Rebalance.CommitInterval = 0
	cfg.Middleware = append(cfg.Middleware, func(ctx context.Context, all []rawMessage, next func(context.Context) error) error {
		began.CompareAndSwap(nil, new(time.Now()))
		err := next(ctx)
		if err == nil && done.Add(int64(len(all))) == int64(n) {
			took <- time.Since(*began.Load())
		}
		return err
	})
	defer l.consume(cfg, h)()
	return receive(l, took)
}

// dedupeByHand is what a service would write without this package. It never deletes what it has seen.
func dedupeByHand(l *ledger, pool *pgxpool.Pool) consumer.Handler {
	return consumer.Handle(l.topic, func(ctx context.Context, m message) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			seen, err := tx.Exec(ctx, `INSERT INTO seen VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, m.Topic, m.Partition, m.Offset)
			if err != nil || seen.RowsAffected() == 0 {
				return err
			}
			return book(ctx, tx, m)
		})
	})
}

// bookAll sends the same inserts as book, in one round trip.
func bookAll(ctx context.Context, tx pgx.Tx, messages []message) error {
	var batch pgx.Batch
	for _, m := range messages {
		batch.Queue(`INSERT INTO ledger (key, n) VALUES ($1, $2)`, m.Key, m.Value.N)
	}
	return tx.SendBatch(ctx, &batch).Close()
}
