package postgres_test

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/keyweir/keyweir/postgres"
)

// BenchmarkDrain publishes a backlog of b.N rows. Run it with -benchtime 1000000x.
func BenchmarkDrain(b *testing.B) {
	for _, longTransaction := range []bool{false, true} {
		b.Run(fmt.Sprint("long-transaction=", longTransaction), func(b *testing.B) {
			r := newRig(b)
			r.ctx = b.Context()
			r.db.Exec(`VACUUM ANALYZE keyweir_outbox`) // The planner takes the outbox for empty, as it mostly is.
			r.db.Exec(`ALTER TABLE keyweir_outbox SET (autovacuum_enabled = false)`)
			r.fill(r.topic, b.N)
			if longTransaction {
				r.begin(r.topic, event{Key: "open"}) // It keeps deleted rows from being cleaned up.
			}
			b.ResetTimer()
			r.relay(r.db.Pool)
			began := time.Now()
			var half time.Duration
			for _, seq := range []int{b.N / 2, b.N} {
				half = time.Since(began)
				for r.db.Int(`SELECT count(*) FROM keyweir_outbox WHERE seq = $1`, seq) > 0 {
					time.Sleep(20 * time.Millisecond)
				}
			}
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "rows/s")
			b.ReportMetric(float64(b.Elapsed()-half)/float64(half), "second-half/first-half")
		})
	}
}

// BenchmarkLatency commits b.N rows at 1,000 a second, and times each from just before its
// COMMIT until a read-committed reader has it. Run it with -benchtime 20000x.
func BenchmarkLatency(b *testing.B) {
	r := newRig(b)
	r.ctx = b.Context()
	r.relay(r.db.Pool)
	reader := r.reader(r.topic.Name())
	r.send(r.topic, event{Key: "warm-up"})
	r.must(reader.PollFetches(r.ctx).Err())

	const writers = 8
	var writing sync.WaitGroup
	defer writing.Wait()
	committed, seen := make([]time.Time, b.N), make([]time.Time, b.N)
	b.ResetTimer()
	began := time.Now()
	for w := range writers {
		writing.Go(func() {
			for n := w; n < b.N; n += writers {
				time.Sleep(time.Until(began.Add(time.Duration(n) * time.Millisecond)))
				err := pgx.BeginFunc(r.ctx, r.db.Pool, func(tx pgx.Tx) error {
					defer func() { committed[n] = time.Now() }()
					return postgres.Send(r.ctx, tx, r.topic, event{Key: strconv.Itoa(n)})
				})
				if err != nil {
					b.Error(err)
				}
			}
		})
	}
	for left := b.N; left > 0 && !b.Failed(); {
		fetches := reader.PollFetches(r.ctx)
		r.must(fetches.Err())
		for record := range fetches.RecordsAll() {
			n, _ := strconv.Atoi(string(record.Key))
			seen[n] = time.Now()
			left--
		}
	}
	writing.Wait()
	waits := make([]float64, b.N)
	for n := range waits {
		waits[n] = seen[n].Sub(committed[n]).Seconds() * 1000
	}
	slices.Sort(waits)
	b.ReportMetric(waits[b.N/2], "p50-ms")
	b.ReportMetric(waits[b.N*99/100], "p99-ms")
}
