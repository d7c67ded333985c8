//go:build unix

package faults

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir/internal/dev/realpostgres"
	"github.com/keyweir/keyweir/postgres"
)

// startDatabase gives a group of the flavour Table a server of its own, so that its crashes hit no other.
func (g *group) startDatabase(ctx context.Context) (stop func(), err error) {
	if g.scenario.Flavour != Table {
		return func() {}, nil
	}
	if g.database, err = realpostgres.New(ctx); err != nil {
		return nil, err
	}
	err = g.withDatabase(ctx, func(pool *pgxpool.Pool) error {
		_, err := pool.Exec(ctx, createEffects)
		return cmp.Or(err, postgres.Migrate(ctx, pool))
	})
	if err != nil {
		g.database.Close()
		return nil, err
	}
	return g.database.Close, nil
}

func (g *group) databaseURL() string {
	if g.database == nil {
		return ""
	}
	return g.database.URL
}

func (g *group) withDatabase(ctx context.Context, use func(*pgxpool.Pool) error) error {
	pool, err := pgxpool.New(ctx, g.database.URL)
	if err != nil {
		return err
	}
	defer pool.Close()
	return use(pool)
}

// crashDatabase keeps the database down for up to two sessions. It may kill a member
// meanwhile, which then never learns what became of its last commits.
func (g *group) crashDatabase(ctx context.Context, s step, f *Fault) error {
	f.Victims = g.names()
	g.database.Crash()
	if s.kind == DatabaseCrashAndKill {
		victim := g.live[s.victim%len(g.live)]
		g.drop(victim)
		victim.kill()
		if err := g.add(); err != nil {
			return err
		}
	}
	return cmp.Or(sleep(ctx, between(100*time.Millisecond, 2*session, s.jitter)), g.database.Start())
}

// check is [Check], or for the flavour Table [checkTable].
func (g *group) check(ctx context.Context, e Evidence) (Verdict, error) {
	if g.database == nil {
		return Check(e), nil
	}
	var rows []Output
	err := g.withDatabase(ctx, func(pool *pgxpool.Pool) (err error) {
		found, _ := pool.Query(ctx, `SELECT output FROM effects ORDER BY seq`) // CollectRows returns its error
		rows, err = pgx.CollectRows(found, pgx.RowTo[Output])
		return err
	})
	return checkTable(e, rows), err
}
