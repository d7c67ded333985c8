package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/postgres/internal/inbox"
)

// Handle is [consumer.Handle] for a handler that writes to PostgreSQL. What fn writes in tx
// is committed once for each record: the transaction also inserts a marker, and a record
// that comes again is done without a call. That holds in both kinds of group.
//
// If fn returns nil, tx is committed. Otherwise it is rolled back, and the error means what
// it does in any handler. After a deadlock or a serialization failure fn is called again,
// and a database that is down is an outage. Neither spends an attempt.
//
// fn must not commit tx, and must not take a second connection from pool, which may have
// none left. To write to Kafka, it calls [Send]: [consumer.Emit] fails here.
func Handle[K, V any](pool *pgxpool.Pool, topic keyweir.Topic[K, V],
	fn func(ctx context.Context, tx pgx.Tx, m consumer.Message[K, V]) error, opts ...HandleOption,
) consumer.Handler {
	var handle func(context.Context, consumer.Message[K, V]) error // stays nil for package consumer to refuse
	if fn != nil {
		handle = func(ctx context.Context, m consumer.Message[K, V]) error {
			return inbox.Run(ctx, func(ctx context.Context, tx pgx.Tx, _ []int) error { return fn(ctx, tx, m) })
		}
	}
	return withInbox(consumer.Handle(topic, handle), pool, opts)
}

// HandleBatch is [Handle] with one transaction for many records, as in [consumer.HandleBatch].
// fn gets only the records that have not yet taken effect.
//
// [consumer.BatchErrors] rolls the whole transaction back. fn is then called at once, in a
// new one, without the failed records and the later records of their keys.
func HandleBatch[K, V any](pool *pgxpool.Pool, topic keyweir.Topic[K, V], batch consumer.Batch,
	fn func(ctx context.Context, tx pgx.Tx, messages []consumer.Message[K, V]) error, opts ...HandleOption,
) consumer.Handler {
	var handle func(context.Context, []consumer.Message[K, V]) error
	if fn != nil {
		handle = func(ctx context.Context, all []consumer.Message[K, V]) error {
			return inbox.RunBatch(ctx, func(ctx context.Context, tx pgx.Tx, fresh []int) error {
				messages := make([]consumer.Message[K, V], len(fresh))
				for i, index := range fresh {
					messages[i] = all[index]
				}
				return fn(ctx, tx, messages)
			})
		}
	}
	return withInbox(consumer.HandleBatch(topic, batch, handle), pool, opts)
}

// HandleOption is a setting of [Handle] or [HandleBatch]. [Tables] is one too.
type HandleOption interface{ applyToHandle(*handleSettings) }

type handleSettings struct {
	tables   Tables
	lifetime time.Duration
}

type handleOption func(*handleSettings)

func (o handleOption) applyToHandle(s *handleSettings) { o(s) }

// WithMarkerLifetime sets how long a share group keeps a record's marker, and so how late a
// repeat can come and still be known. A consumer group ignores it, since its markers go as
// it commits. It is at least a second. Default: 7 days, which is Kafka's default retention.
func WithMarkerLifetime(lifetime time.Duration) HandleOption {
	return handleOption(func(s *handleSettings) { s.lifetime = lifetime })
}

func withInbox(h consumer.Handler, pool *pgxpool.Pool, opts []HandleOption) consumer.Handler {
	s := handleSettings{lifetime: 7 * 24 * time.Hour}
	for _, opt := range opts {
		opt.applyToHandle(&s)
	}
	spec := engine.Handler(h).Spec()
	names, err := s.tables.names()
	switch {
	case spec.Err != nil:
	case pool == nil:
		spec.Err = fmt.Errorf("the handler of topic %q: %w", spec.Topic, errNoPool)
	case err != nil:
		spec.Err = fmt.Errorf("the handler of topic %q: postgres: %w", spec.Topic, err)
	case s.lifetime < time.Second:
		spec.Err = fmt.Errorf("the handler of topic %q: postgres: WithMarkerLifetime is %v: want at least 1s", spec.Topic, s.lifetime)
	default:
		inbox.Config{Pool: pool, Names: names, Lifetime: s.lifetime}.Wrap(&spec)
	}
	return consumer.Handler(engine.NewHandler(spec))
}
