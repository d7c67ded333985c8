// Sink copies a change feed into a database in batches, through deletes, a record
// that the database refuses, and an outage. It exits with an error unless the
// table ends up equal to its source and only the refused record is a dead letter.
//
// This file is the use of keyweir. The others are the feed, a stand-in database
// and the report.
package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

type AccountID int64

type Account struct {
	ID      AccountID `json:"id"`
	Balance int       `json:"balance"`
}

var Accounts = keyweir.NewTopic("accounts", keying.Int64[AccountID]("account"), func(a Account) AccountID { return a.ID })

// writeTo returns the handler, which writes each batch in one transaction.
func writeTo(db *database, topic keyweir.Topic[AccountID, Account]) consumer.Handler {
	return consumer.HandleBatch(topic, consumer.Batch{MaxRecords: 200},
		func(ctx context.Context, batch []consumer.Message[AccountID, Account]) error {
			changes := make([]change, len(batch))
			for i, m := range batch {
				changes[i] = change{id: m.Key, balance: m.Value.Balance, delete: m.Tombstone, position: m.Offset}
			}
			err := db.apply(ctx, changes)
			switch {
			case errors.Is(err, errDown):
				return consumer.Unavailable(err) // no record is at fault, so none spends an attempt
			case errors.Is(err, errConstraint):
				// The database does not say which row. keyweir halves the batch
				// until that record fails alone, and only it is a dead letter.
				return consumer.Permanent(err)
			}
			return err
		}).WithConcurrency(4) // the size of the connection pool
}

func main() {
	demo.Main(feed{changes: 20_000, accounts: 1000, over: 4 * time.Second, outage: 1500 * time.Millisecond}.sink)
}

func (f feed) sink(ctx context.Context, env *demo.Env) error {
	name, err1 := env.Topic(ctx, Accounts.Name(), 3)
	deadLetters, err2 := env.Topic(ctx, "accounts.dlq", 1)
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	topic, db := Accounts.WithName(name), newDatabase()

	c, err := consumer.New(consumer.Config{
		Cluster:    env.Cluster,
		Group:      env.Group("sink"),
		DeadLetter: consumer.DeadLetter{Topic: deadLetters},
	}, writeTo(db, topic))
	if err != nil {
		return err
	}
	stop := env.Go(ctx, c.Run)
	if err := demo.AwaitPartitions(ctx, c); err != nil {
		return err
	}

	stopWatching := env.Go(ctx, f.watch(env, c, db))
	source, err := f.play(ctx, producer.For(env.Producer, topic), db)
	if err := cmp.Or(err, env.Producer.Flush(ctx)); err != nil {
		return err
	}
	err = demo.Await(ctx, "the sink to catch up", func() bool { return c.Status().Topics[0].Finished >= int64(f.changes) })
	stopWatching()
	stop()
	if err != nil {
		return err
	}
	return f.check(ctx, env, db, source, Accounts.WithName(deadLetters))
}
