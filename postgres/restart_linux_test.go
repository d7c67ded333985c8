package postgres_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir/internal/dev/realpostgres"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/dev/testpostgres"
	"github.com/keyweir/keyweir/postgres"
)

func TestCrashesOfTheDatabaseLoseAndRepeatNothing(t *testing.T) {
	testpostgres.Server(t) // where there is none to share, none is installed
	server, err := realpostgres.New(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	const records, crashes = 1200, 3
	var ledgers []*ledger
	outputs := map[*ledger]eventTopic{}
	for i := range 4 {
		l := newLedger(rigOn(t, testpostgres.On(t, server.URL), testkafka.New(t)))
		l.shared, l.batch = i&1 != 0, i&2 != 0
		out := topicNamed(l.kafka.Topic(1))
		ledgers, outputs[l] = append(ledgers, l), out
		// With this setting, a crash takes the last commits with it.
		pool := l.db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["synchronous_commit"] = "off" })
		l.relay(pool)
		l.consume(l.config(), l.handle(pool, bookAnd(func(ctx context.Context, tx pgx.Tx, m message) error {
			return postgres.Send(ctx, tx, out, m.Value)
		})))
	}
	const each = records / crashes
	for round := range crashes {
		for _, l := range ledgers {
			l.loadFrom(round*each, 20, each)
		}
		ledgers[round].awaitRows(round*each + each/8)
		server.Crash()
		if err := server.Start(); err != nil {
			t.Fatal(err)
		}
		for _, l := range ledgers {
			l.db.Pool.Reset()
		}
	}
	for _, l := range ledgers {
		l.awaitRows(records)
		l.awaitDone(records)
		l.awaitBacklog(0)
		l.expectOnce(records)
		if n := len(l.published(outputs[l])); n != records {
			t.Errorf("%d records were published, want %d", n, records)
		}
	}
	ledgers[0].kafka.Log.Wait("unavailable")
}
