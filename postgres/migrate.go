package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir/postgres/internal/schema"
)

var errNoPool = errors.New("postgres: the pool is nil")

// Migrate creates keyweir's tables, or brings them up to date, in one transaction. Any
// number of instances may call it at once. If the tables are up to date it changes nothing.
func Migrate(ctx context.Context, pool *pgxpool.Pool, opts ...Option) error {
	if pool == nil {
		return errNoPool
	}
	names, err := settingsOf(opts).tables.names()
	if err == nil {
		migrate := func(tx pgx.Tx) error { return schema.Migrate(ctx, tx, names) }
		err = pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, migrate)
	}
	if err != nil {
		return fmt.Errorf("postgres: migrating: %w", err)
	}
	return nil
}

// MigrationSQL returns the statements of [Migrate], for a migration tool of your own.
// Run them in one transaction. Running them again does no harm.
func MigrationSQL(opts ...Option) (string, error) {
	names, err := settingsOf(opts).tables.names()
	if err != nil {
		return "", fmt.Errorf("postgres: %w", err)
	}
	return schema.Script(names), nil
}
