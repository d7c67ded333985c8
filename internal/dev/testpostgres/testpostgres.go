// Package testpostgres gives each of the project's tests a database of its own, on
// the server whose URL is in KEYWEIR_TEST_POSTGRES.
package testpostgres

import (
	"context"
	"net/url"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// Database is an empty database that is dropped when its test ends.
type Database struct {
	URL  string
	Pool *pgxpool.Pool

	t            testing.TB
	server, name string
}

// New creates a database. It skips the test if there is no server.
func New(t testing.TB) *Database {
	t.Helper()
	return On(t, Server(t))
}

// Server returns the URL of the tests' server. It skips the test if there is none.
func Server(t testing.TB) string {
	t.Helper()
	server := os.Getenv("KEYWEIR_TEST_POSTGRES")
	if server == "" {
		t.Skip("needs PostgreSQL: run `go run ./internal/dev/postgres go test ./postgres/...`, or set KEYWEIR_TEST_POSTGRES")
	}
	return server
}

// On creates a database on the server with this URL.
func On(t testing.TB, server string) *Database {
	t.Helper()
	d := &Database{t: t, server: server, name: testkafka.Name("test")}
	address, err := url.Parse(d.server)
	if err != nil || address.Scheme == "" {
		t.Fatal("KEYWEIR_TEST_POSTGRES is not a URL such as postgres://user:password@127.0.0.1:5432/postgres")
	}
	address.Path = "/" + d.name
	d.URL = address.String()
	d.administer("CREATE DATABASE " + d.quoted())
	t.Cleanup(func() { d.administer("DROP DATABASE " + d.quoted() + " WITH (FORCE)") })
	d.Pool = d.NewPool(func(*pgxpool.Config) {})
	return d
}

// NewPool opens another pool, with settings that adjust may change.
func (d *Database) NewPool(adjust func(*pgxpool.Config)) *pgxpool.Pool {
	d.t.Helper()
	config, err := pgxpool.ParseConfig(d.URL)
	if err != nil {
		d.t.Fatal(err)
	}
	config.MaxConns = 10
	adjust(config)
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(pool.Close)
	return pool
}

// Exec runs SQL that must succeed.
func (d *Database) Exec(sql string, args ...any) {
	d.t.Helper()
	if _, err := d.Pool.Exec(d.t.Context(), sql, args...); err != nil {
		d.t.Fatalf("%s: %v", sql, err)
	}
}

// Int runs a query that returns one number.
func (d *Database) Int(sql string, args ...any) (n int) {
	d.t.Helper()
	if err := d.Pool.QueryRow(d.t.Context(), sql, args...).Scan(&n); err != nil {
		d.t.Fatalf("%s: %v", sql, err)
	}
	return n
}

// Outage ends the database's connections, and refuses new ones until end is called.
func (d *Database) Outage() (end func()) {
	d.t.Helper()
	d.administer("ALTER DATABASE " + d.quoted() + " ALLOW_CONNECTIONS false")
	d.administer("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", d.name)
	return func() {
		d.administer("ALTER DATABASE " + d.quoted() + " ALLOW_CONNECTIONS true")
		d.Pool.Reset()
	}
}

func (d *Database) quoted() string { return pgx.Identifier{d.name}.Sanitize() }

// administer runs SQL from outside the test's database.
func (d *Database) administer(sql string, args ...any) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testkafka.Patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, d.server)
	if err == nil {
		_, err = conn.Exec(ctx, sql, args...)
		_ = conn.Close(ctx)
	}
	if err != nil {
		d.t.Fatalf("%s: %v", sql, err)
	}
}
