package inbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/postgres/internal/schema"
)

// idleLimit is how long a transaction may wait for its client, unless its call has a time limit.
const idleLimit = 30 * time.Second

// setUp mends two settings for one transaction; $1 is its limit on idling, in milliseconds. With no
// such limit, a member that freezes or vanishes keeps its locks, and the record's next owner waits for them.
// With synchronous_commit off, a crash of the database loses what Kafka was told is done.
const setUp = `SELECT
	CASE current_setting('idle_in_transaction_session_timeout') WHEN '0'
		THEN set_config('idle_in_transaction_session_timeout', $1::bigint::text, true) END,
	CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

// conflictTries is how often one call tries a transaction that collides with others.
const conflictTries = 10

// transact runs fn for those of the records at the indexes that have not taken effect.
func (c *call) transact(ctx context.Context, indexes []int, fn Func) error {
	for try := 1; ; try++ {
		err := c.try(ctx, indexes, fn)
		if !isConflict(err) {
			return err
		}
		if try < conflictTries {
			select {
			case <-time.After(rand.N(time.Millisecond << try)):
				continue
			case <-ctx.Done():
			}
		}
		return consumer.Unavailable(fmt.Errorf("postgres: the transaction has collided with others %d times: %w", try, err))
	}
}

func (c *call) try(ctx context.Context, indexes []int, fn Func) error {
	mark, err := c.prepare(ctx, indexes)
	if errors.Is(err, errNotAssigned) {
		return consumer.Defer(10 * time.Millisecond)
	}
	if err != nil {
		return unavailable("preparing the markers", err)
	}
	conn, err := c.Pool.Acquire(ctx)
	if err != nil {
		return unavailable("waiting for a connection", err)
	}
	defer conn.Release()
	tx, fresh, err := begin(ctx, conn.Conn(), mark, indexes)
	defer func() { _ = tx.Rollback(ctx) }() // if it fails, pgx closes the connection
	if err != nil {
		dropIfReadOnly(ctx, conn.Conn(), err)
		return unavailable("beginning a transaction and inserting the markers", err)
	}
	if len(fresh) == 0 {
		return nil
	}
	err = fn(ctx, lentTx{tx}, fresh)
	if engine.HasEmitted(ctx) {
		return errEmit
	}
	if c.batch {
		err = byRecord(err, fresh)
	}
	if err == nil {
		err = whyNotCommit(ctx, conn.Conn())
	}
	if err != nil {
		return blame(ctx, conn.Conn(), err)
	}
	return commit(ctx, tx)
}

func (c *call) prepare(ctx context.Context, indexes []int) (mark, error) {
	if c.inbox == nil {
		return nil, nil
	}
	if err := c.inbox.check(ctx); err != nil {
		return nil, err
	}
	records := make([]record, len(indexes))
	for i, index := range indexes {
		records[i] = c.records[index]
	}
	return c.inbox.markers.prepare(ctx, records)
}

// begin starts a transaction and inserts the markers, in one round trip. It returns those of
// the indexes whose records have yet to take effect. Even with an error, tx must be ended.
func begin(ctx context.Context, conn *pgx.Conn, mark mark, indexes []int) (tx pgx.Tx, fresh []int, _ error) {
	idle := idleLimit
	if deadline, ok := ctx.Deadline(); ok {
		idle = min(max(idle, time.Until(deadline)+time.Second), 24*24*time.Hour) // the setting has 31 bits
	}
	batch := new(pgx.Batch)
	batch.BeginTx(pgx.TxOptions{})
	var readFreshness freshness
	if mark != nil {
		readFreshness = mark(batch, idle)
	}
	results := conn.SendBatch(ctx, batch)
	tx = results.Tx()
	if err := results.Close(); err != nil || mark == nil {
		return tx, indexes, err
	}
	isFresh, err := readFreshness(ctx, tx)
	if err != nil {
		return tx, nil, err
	}
	for i, index := range indexes {
		if isFresh[i] {
			fresh = append(fresh, index)
		}
	}
	return tx, fresh, nil
}

// whyNotCommit finds what a handler that returned nil has left wrong.
func whyNotCommit(ctx context.Context, conn *pgx.Conn) error {
	switch pg := conn.PgConn(); {
	case ctx.Err() != nil:
		return context.Cause(ctx) // the handler may have left work undone
	case pg.IsClosed():
		return errors.New("postgres: the connection was lost during the call")
	case pg.IsBusy():
		return errors.New("postgres: the handler returned with rows or batch results still open: close them")
	case pg.TxStatus() == 'E':
		return errors.New("postgres: the handler returned nil after a statement had failed: return that error, or use a savepoint")
	case pg.TxStatus() != 'T':
		return errors.New("postgres: the handler ended its transaction and returned nil: to roll back, return an error")
	}
	return nil
}

// commit fails the records only if the database has refused their writes, as for a deferred
// constraint. Otherwise the commit may have happened, and the next try finds that out.
func commit(ctx context.Context, tx pgx.Tx) error {
	err := tx.Commit(ctx)
	switch {
	case err == nil:
		return nil
	case code(err) != "" && !isOutage(err) && !tx.Conn().IsClosed():
		return fmt.Errorf("postgres: committing: %w", err)
	}
	return unavailable("committing", err)
}

// unavailable is for keyweir's own statements, whose failure says nothing about a record.
func unavailable(doing string, err error) error {
	err = fmt.Errorf("postgres: %s: %w", doing, schema.Explain(err))
	if isConflict(err) {
		return err
	}
	return consumer.Unavailable(err)
}

// lentTx is the transaction as a handler gets it.
type lentTx struct{ pgx.Tx }

// Commit is refused, since the handler could still fail a record that had taken effect.
func (lentTx) Commit(context.Context) error {
	return errors.New("postgres: a handler must not commit its transaction: return nil, and it is committed")
}
