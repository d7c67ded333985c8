// Package relay publishes the rows of the outbox, each exactly once.
//
// A batch takes three steps. The relay reads rows. It publishes them in one Kafka
// transaction, together with a receipt that names them. Then it deletes them, and in
// the same statement stores the receipt's offset.
//
// A producer that starts does three things before it publishes: it fences earlier
// producers, reads the receipts after the stored offset, and deletes the rows that they
// name. So neither a crash between the steps nor a database that has gone back in time
// repeats a row. No producer is used again after an error.
//
// A lease in the database chooses the instance that works. It only keeps instances from
// fencing each other in turn: no promise depends on a clock.
package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kerr"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/postgres/internal/schema"
)

const (
	leaseTime   = 10 * time.Second
	renewEvery  = leaseTime / 5
	standbyPoll = 500 * time.Millisecond
	stepTimeout = 30 * time.Second // for a statement or a Kafka transaction
	stopGrace   = 5 * time.Second
)

// relay is one call of Run.
type relay struct {
	db      *store
	cluster keyweir.Cluster
	log     *slog.Logger
	metrics *metrics
	waits   backoff.BackOff // between failures
	started bool            // the first attempt is over, or has got as far as reading rows
}

// Run relays until ctx ends. It returns an error only if its first attempt shows a fault in the setup.
func Run(ctx context.Context, pool *pgxpool.Pool, names schema.Names, cluster keyweir.Cluster) error {
	if err := client.Validate(cluster); err != nil {
		return err
	}
	r := &relay{
		db:      &store{pool: pool, names: names, owner: rand.Text()},
		cluster: cluster,
		log:     client.Logger(cluster).With("outbox", names.Label("outbox")),
		waits: &backoff.ExponentialBackOff{
			InitialInterval: 100 * time.Millisecond, MaxInterval: 5 * time.Second, Multiplier: 1.5, RandomizationFactor: 0.5,
		},
	}
	var observing metric.Registration
	var err error
	if r.metrics, observing, err = newMetrics(cluster, r.db); err != nil {
		return err
	}
	defer func() { _ = observing.Unregister() }()

	for ctx.Err() == nil {
		wait := standbyPoll
		if err := r.attempt(ctx); err != nil && ctx.Err() == nil {
			if !r.started && isSetupFault(err) {
				return err
			}
			wait = r.waits.NextBackOff()
			r.log.Warn("postgres: the relay was interrupted, and will try again", "cause", err)
		}
		r.started = true
		sleep(ctx, wait)
	}
	return nil
}

// attempt takes the lease if it is free, and then publishes until ctx ends or something fails.
func (r *relay) attempt(ctx context.Context) error {
	state, taken, err := r.db.takeLease(ctx)
	if !taken && err == nil {
		return nil
	}
	// Also after an error, since the lease may have been taken with its answer lost.
	defer r.db.releaseLease(ctx)
	if err != nil {
		return err
	}

	// An abandoned transaction holds up the topics' readers, so a stop lets the one in hand end.
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	tasks, lasting := errgroup.WithContext(lasting)
	tasks.Go(func() error {
		select {
		case <-ctx.Done():
			sleep(lasting, stopGrace)
			cancel()
		case <-lasting.Done():
		}
		return nil
	})
	tasks.Go(func() error {
		for sleep(lasting, renewEvery) {
			if err := r.db.renewLease(lasting); err != nil {
				return err
			}
		}
		return nil
	})
	tasks.Go(func() error {
		err := newTerm(r, state).run(lasting, ctx)
		if err == nil {
			cancel()
		}
		return err
	})
	defer cancel()
	return tasks.Wait()
}

// isSetupFault reports whether err is one that waiting will not mend.
func isSetupFault(err error) bool {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		// These classes are a refused login, a missing database, and a missing table or right.
		return slices.ContainsFunc([]string{"28", "3D", "42"}, func(class string) bool { return strings.HasPrefix(refusal.Code, class) })
	}
	return isAny(err, schema.ErrVersion, errReceiptTopic, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism,
		kerr.TransactionalIDAuthorizationFailed, kerr.TopicAuthorizationFailed)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
