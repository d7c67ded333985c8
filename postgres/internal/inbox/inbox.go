// Package inbox makes a record's effect on the database happen once. The handler's
// transaction also inserts a marker for the record, and a repeat finds it there.
package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/postgres/internal/schema"
)

// Config is a handler's settings, already checked.
type Config struct {
	Pool     *pgxpool.Pool
	Names    schema.Names
	Lifetime time.Duration // of a share group's markers
}

// markers is one kind of group's way to know a repeat.
type markers interface {
	// prepare does what must precede the records' transaction, so that a call never needs two connections.
	prepare(ctx context.Context, records []record) (mark, error)
	// clean deletes the markers that are no longer needed.
	clean(ctx context.Context) error
}

// mark adds statements to a batch, which insert the records' markers and do what setUp does.
type mark func(batch *pgx.Batch, idle time.Duration) freshness

// freshness is called once that batch has succeeded. It reports for each record whether it has yet to take effect.
type freshness func(ctx context.Context, tx pgx.Tx) ([]bool, error)

// cleanStep is how many markers one statement deletes, which keeps its locks short.
const cleanStep = 10_000

// inbox is the [engine.Tracker] of one handler in one consumer.
type inbox struct {
	Config
	log        *slog.Logger
	markers    markers
	group      *groupMarkers // the same, or nil in a share group
	cleanEvery time.Duration
	*database
}

// database is what a handler's inboxes know together. A pattern has one inbox for each of its topics.
type database struct {
	checked  atomic.Bool               // the tables are of this release's version
	silentAt atomic.Pointer[time.Time] // when it last ran out of time to answer
}

// briefly runs what the consumer waits for as it starts or stops. It leaves that
// out if the database has just been silent, or each topic would add its wait.
func (d *database) briefly(ctx context.Context, limit time.Duration, do func(context.Context) error) error {
	if at := d.silentAt.Load(); at != nil && time.Since(*at) < 10*time.Second {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := do(ctx)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		d.silentAt.Store(new(time.Now()))
	}
	return err
}

func (c Config) newInbox(db *database, group engine.Group) engine.Tracker {
	in := &inbox{Config: c, log: group.Log, database: db}
	if group.Shared {
		in.markers, in.cleanEvery = newShareMarkers(c, group.Name), min(c.Lifetime, time.Minute)
	} else {
		in.group = newGroupMarkers(c, group)
		in.markers, in.cleanEvery = in.group, time.Second
	}
	return in
}

func (in *inbox) Assigned(p *sched.Partition, a engine.Assignment) engine.PartitionTracker {
	return in.group.assigned(p, a)
}

// Start fails for what waiting would not mend. A database that is down is left to the calls.
func (in *inbox) Start(ctx context.Context) (stop func(), _ error) {
	if err := in.briefly(ctx, 5*time.Second, in.check); errors.Is(err, schema.ErrVersion) || refusesLogin(err) {
		return nil, fmt.Errorf("postgres: %w", err)
	}

	var cleaning sync.WaitGroup
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	failures := rate.Sometimes{Interval: 30 * time.Second}
	cleaning.Go(func() {
		// The first round comes after a wait, so a share group that was stopped for
		// longer than its markers live still finds those of the records that it held.
		client.Every(life, in.cleanEvery, func() {
			round, cancel := context.WithTimeout(life, time.Minute)
			defer cancel()
			if err := in.markers.clean(round); err != nil && life.Err() == nil {
				failures.Do(func() { in.log.Warn("cannot delete old markers; trying again", "error", err) })
			}
		})
	})
	return func() {
		end()
		cleaning.Wait()
		if in.group != nil {
			_ = in.briefly(context.WithoutCancel(ctx), time.Second, in.group.clean) // what it misses is left to the next owner
		}
	}, nil
}

func (in *inbox) check(ctx context.Context) error {
	if in.checked.Load() {
		return nil
	}
	err := schema.Inbox.Check(ctx, in.Pool, in.Names)
	if err == nil {
		in.checked.Store(true)
	}
	return err
}

// sendAlone runs batch in a transaction of its own, in which each statement sees what the one before has waited for.
func sendAlone(ctx context.Context, pool *pgxpool.Pool, queue func(*pgx.Batch)) error {
	batch := new(pgx.Batch)
	batch.Queue(setUp, idleLimit.Milliseconds())
	queue(batch)
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		err := tx.SendBatch(ctx, batch).Close()
		dropIfReadOnly(ctx, tx.Conn(), err)
		return err
	})
}
