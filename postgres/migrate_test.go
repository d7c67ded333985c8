package postgres_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/dev/testpostgres"
	"github.com/keyweir/keyweir/postgres"
)

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func TestManyInstancesMigrateAtOnce(t *testing.T) {
	db := testpostgres.New(t)
	pool := db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable" })
	var instances errgroup.Group
	for range 10 {
		instances.Go(func() error { return postgres.Migrate(t.Context(), pool, postgres.Tables{Schema: "new"}) })
	}
	if err := instances.Wait(); err != nil {
		t.Fatal(err)
	}
	if n := db.Int(`SELECT count(*) FROM new.keyweir_outbox_relay, new.keyweir_versions WHERE part = 'outbox' AND version = 1`); n != 1 {
		t.Errorf("got %d rows, want one ID and one version", n)
	}
}

func TestMigrationSQLCanRunTwiceAndServesALoginWithOnlyTheDocumentedRights(t *testing.T) {
	db := testpostgres.New(t)
	script, err := postgres.MigrationSQL()
	if err != nil {
		t.Fatal(err)
	}
	db.Exec(script)
	db.Exec(script)
	role := pgx.Identifier{testkafka.Name("role")}.Sanitize()
	db.Exec(strings.ReplaceAll(`CREATE ROLE app;
		REVOKE CREATE ON SCHEMA public FROM PUBLIC;
		GRANT SELECT ON keyweir_versions, keyweir_outbox_seq TO app;
		GRANT SELECT, INSERT, DELETE ON keyweir_outbox TO app;
		GRANT SELECT, UPDATE ON keyweir_outbox_relay TO app;
		GRANT SELECT, INSERT, DELETE ON keyweir_inbox, keyweir_inbox_share TO app;
		GRANT SELECT, INSERT, UPDATE ON keyweir_inbox_logs TO app;
		CREATE TABLE ledger (seq serial, key text, n integer);
		GRANT ALL ON ledger, ledger_seq_seq TO app`, "app", role))
	admin := *db
	t.Cleanup(func() {
		if _, err := admin.Pool.Exec(context.Background(), `DROP OWNED BY `+role+`; DROP ROLE `+role); err != nil {
			t.Error(err)
		}
	})
	db.Pool = db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["role"] = strings.Trim(role, `"`) })
	r := rigOn(t, db, testkafka.New(t))
	r.send(r.topic, series("a", 0, 2)...)
	r.relay(db.Pool)
	r.awaitBacklog(0)
	for i, shared := range []bool{false, true} {
		l := &ledger{rig: r, group: testkafka.Name("group"), shared: shared}
		stop := l.consume(l.config(), l.handle(db.Pool, book, postgres.WithMarkerLifetime(time.Second)))
		testkafka.Eventually(t, "both records", func() bool { return db.Int(`SELECT count(*) FROM ledger`) == 2*(i+1) })
		l.awaitMarkers(0)
		stop()
	}
	r.expect(r.topic, map[string]int{"a": 2})
}

func TestMissingOrNewerTablesAreNamed(t *testing.T) {
	r := newRig(t)
	elsewhere := postgres.Tables{Prefix: "other_"}
	wantError(t, postgres.Relay(r.ctx, r.db.Pool, r.kafka.Cluster, elsewhere), "run postgres.Migrate")
	wantError(t, postgres.Send(r.ctx, r.begin(r.topic), r.topic, event{Key: "a"}, elsewhere), "run postgres.Migrate")
	wantError(t, postgres.Relay(r.ctx, r.db.Pool, keyweir.Cluster{}), "Cluster.Brokers")

	r.db.Exec(`INSERT INTO keyweir_versions VALUES ('a part from a later release', 9)`)
	r.must(postgres.Migrate(r.ctx, r.db.Pool))
	r.db.Exec(`DELETE FROM keyweir_outbox_relay`)
	wantError(t, postgres.Relay(r.ctx, r.db.Pool, r.kafka.Cluster), "is empty")
	r.db.Exec(`UPDATE keyweir_versions SET version = 2`)
	wantError(t, postgres.Migrate(r.ctx, r.db.Pool), "upgrade keyweir")
	wantError(t, postgres.Relay(r.ctx, r.db.Pool, r.kafka.Cluster), "upgrade keyweir")
}

func TestNamesThatPostgreSQLWouldChangeAreRefused(t *testing.T) {
	for tables, want := range map[postgres.Tables]string{
		{Schema: strings.Repeat("s", 64)}: "Tables.Schema has 64 bytes",
		{Prefix: strings.Repeat("é", 21)}: "Tables.Prefix has 42 bytes",
		{Schema: "a\x00b"}:                "control characters",
		{Prefix: "\xff"}:                  "UTF-8",
	} {
		_, err := postgres.MigrationSQL(tables)
		wantError(t, err, want)
	}
}
