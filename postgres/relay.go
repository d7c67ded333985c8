package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/postgres/internal/relay"
)

// Relay publishes the outbox's records to cluster until ctx ends. Then it finishes the
// current batch, for up to 5 seconds, and returns nil. Any number of instances may run it:
// one publishes, and another takes over when that one stops, dies or freezes.
//
// It returns an error only as it starts: for a bad setting, missing tables, or a refused
// login or permission. It outlasts outages of either side, and logs them. A record that Kafka
// refuses stays in the outbox and is tried again. Later records of its key wait for it,
// and other keys go on.
//
// It notes what it has published in a topic of its own, keyweir.outbox.ID, which it creates.
// That is also its transactional ID. It uses a connection of pool only while a statement runs.
func Relay(ctx context.Context, pool *pgxpool.Pool, cluster keyweir.Cluster, opts ...Option) error {
	if pool == nil {
		return errNoPool
	}
	names, err := settingsOf(opts).tables.names()
	if err == nil {
		err = relay.Run(ctx, pool, names, cluster)
	}
	if err != nil {
		return fmt.Errorf("postgres: relay: %w", err)
	}
	return nil
}
