package faults

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/postgres"
)

// In the flavour Table, a record goes from Kafka to a table and on to Kafka. Nothing
// in the table would refuse a repeat.
const createEffects = `CREATE TABLE effects (seq bigserial, output jsonb NOT NULL)`

type txKey struct{}

// consumeIntoTable runs a consumer and a relay until ctx ends. Every other member handles batches.
func (h *handler) consumeIntoTable(ctx context.Context, cfg consumer.Config, run func(consumer.Handler) error) error {
	pool, err := pgxpool.New(ctx, h.Database+"&pool_max_conns=24")
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	relayed := make(chan error)
	go func() { relayed <- postgres.Relay(ctx, pool, cfg.Cluster) }()
	err = run(h.tableRoute(pool, h.input()))
	stop()
	return errors.Join(err, <-relayed)
}

func (h *handler) tableRoute(pool *pgxpool.Pool, topic keyweir.Topic[string, job]) consumer.Handler {
	if h.Name[len(h.Name)-1]%2 == 0 {
		return postgres.HandleBatch(pool, topic, batchLimits, func(ctx context.Context, tx pgx.Tx, batch []message) error {
			return h.handle(context.WithValue(ctx, txKey{}, tx), batch)
		})
	}
	return postgres.Handle(pool, topic, func(ctx context.Context, tx pgx.Tx, m message) error {
		return h.handleOne(context.WithValue(ctx, txKey{}, tx), m)
	})
}

// output emits a record or, in a transaction, stores it and sends it.
func (h *handler) output(ctx context.Context, m message, e emitted) error {
	tx, ok := ctx.Value(txKey{}).(pgx.Tx)
	if !ok {
		return consumer.Emit(consumer.For(ctx, m), h.outputs, e)
	}
	if _, err := tx.Exec(ctx, `INSERT INTO effects (output) VALUES ($1)`, e.Output); err != nil {
		return err
	}
	return postgres.Send(ctx, tx, h.outputs, e)
}

// checkTable judges a run by what was committed. The calls do not show that, since a
// transaction can be rolled back after its handler has succeeded. Both the table's rows, in
// the order of their inserts, and the output topic must have each healthy record once.
func checkTable(e Evidence, rows []Output) Verdict {
	c := &checker{}
	c.Violations, c.Repeats = map[Rule][]string{}, make([]int, len(e.Faults))
	records := map[Place]*record{}
	for _, s := range e.Sent {
		if e.Unordered {
			s.Key = s.String()
		}
		records[s.Place] = &record{Sent: s, finished: !s.Poison}
	}
	c.readLetters(e.Letters, records)
	for _, s := range e.Sent {
		if s.Poison && records[s.Place].buried.IsZero() {
			c.violate(Lost, "%v of key %s", s.Place, s.Key)
		}
	}
	e.Letters = nil // they are at least once
	c.checkOutputs(e, records)
	e.Outputs = rows
	c.checkOutputs(e, records)
	return c.Verdict
}
