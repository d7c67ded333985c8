package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
)

var errNoDatabase = errors.New(`this example needs PostgreSQL 13 or later, and a login that may create schemas.
Name a database:
  go run ./examples/orders -database postgres://USER:PASSWORD@HOST/DATABASE
Or, on Linux with a PostgreSQL server installed, use a throwaway one:
  go run ./internal/dev/postgres go run ./examples/orders`)

// trial is one run of the two services.
type trial struct {
	database string
	orders   int
}

const customers, cuts = 50, 5

func (t trial) run(ctx context.Context, env *demo.Env) error {
	if strings.TrimSpace(t.database) == "" {
		return errNoDatabase
	}
	admin, err := pgxpool.New(ctx, strings.TrimSpace(t.database))
	if err == nil {
		defer admin.Close()
		err = admin.Ping(ctx)
	}
	if err != nil {
		return fmt.Errorf("-database: %w", err)
	}
	name := "keyweir_example_" + strings.ToLower(rand.Text()[:8])
	shop, closeShop, err := t.service(ctx, env, admin, name, "_shop", shopTables)
	if err != nil {
		return err
	}
	defer closeShop()
	ledger, closeLedger, err := t.service(ctx, env, admin, name, "_ledger", ledgerTables)
	if err != nil {
		return err
	}
	defer closeLedger()

	ordersName, ordersErr := env.Topic(ctx, Orders.Name(), 3)
	receiptsName, receiptsErr := env.Topic(ctx, Receipts.Name(), 3)
	if err := errors.Join(ordersErr, receiptsErr); err != nil {
		return err
	}
	orders, receipts := Orders.WithName(ordersName), Receipts.WithName(receiptsName)
	charging, err := consumer.New(consumer.Config{Cluster: env.Cluster, Group: env.Group("ledger")}, charge(ledger, orders, receipts))
	if err != nil {
		return err
	}
	defer env.Go(ctx, charging.Run)()
	if err := demo.AwaitPartitions(ctx, charging); err != nil {
		return err
	}

	env.Printf("shop -> outbox -> topic orders -> ledger -> outbox -> topic receipts\n\n")
	for i := range t.orders {
		if every := t.orders / cuts; i%every == every/2 {
			var cut int
			const cutAll = `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = $1`
			if err := admin.QueryRow(ctx, cutAll, name).Scan(&cut); err != nil {
				return err
			}
			env.Printf("after %4d orders: cut %d connections to the database\n", i, cut)
		}
		customer := CustomerID(fmt.Sprint("customer-", i%customers))
		o := Order{ID: OrderID(fmt.Sprint("order-", i)), Customer: customer, Cents: int64(100 + i%900)}
		if err := demo.Await(ctx, "an order to be stored", func() bool { return placeOrder(ctx, shop, orders, o) == nil }); err != nil {
			return err
		}
	}
	return t.audit(ctx, env, admin, name, receipts)
}

// service gives a service a schema of its own, and starts its relay. end undoes all that.
func (t trial) service(ctx context.Context, env *demo.Env, admin *pgxpool.Pool, run, suffix, tables string) (
	pool *pgxpool.Pool, end func(), err error,
) {
	config, err := pgxpool.ParseConfig(strings.TrimSpace(t.database))
	if err != nil {
		return nil, nil, err
	}
	schema := pgx.Identifier{run + suffix}.Sanitize()
	config.MaxConns = 8
	config.ConnConfig.RuntimeParams["search_path"], config.ConnConfig.RuntimeParams["application_name"] = schema, run
	if pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return nil, nil, err
	}
	stop := func() {}
	end = func() {
		stop()
		pool.Close()
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		var id string
		if admin.QueryRow(ctx, `SELECT id FROM `+schema+`.keyweir_outbox_relay`).Scan(&id) == nil {
			_, _ = env.Admin.DeleteTopic(ctx, "keyweir.outbox."+id) // the relay may not have got as far as creating it
		}
		if _, err := admin.Exec(ctx, `DROP SCHEMA IF EXISTS `+schema+` CASCADE`); err != nil {
			env.Printf("could not drop the schema %s: %v\n", schema, err)
		}
	}
	if _, err = pool.Exec(ctx, `CREATE SCHEMA `+schema+`; `+tables); err == nil {
		var stopRelay func()
		if stopRelay, err = start(ctx, env, pool); err == nil {
			stop = stopRelay
			return pool, end, nil
		}
	}
	end()
	return nil, nil, err
}

// audit compares the shop's orders with the ledger's accounts and the receipts in Kafka.
func (t trial) audit(ctx context.Context, env *demo.Env, admin *pgxpool.Pool, run string, receipts keyweir.Topic[OrderID, Receipt]) error {
	var mu sync.Mutex
	seen, total := map[OrderID]bool{}, 0
	reader, err := consumer.New(consumer.Config{Cluster: env.Cluster, Group: env.Group("audit")},
		consumer.Handle(receipts, func(_ context.Context, m consumer.Message[OrderID, Receipt]) error {
			mu.Lock()
			defer mu.Unlock()
			seen[m.Key] = true
			total++
			return nil
		}))
	if err != nil {
		return err
	}
	stop := env.Go(ctx, reader.Run)
	err = demo.Await(ctx, "a receipt for every order", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(seen) == t.orders
	})
	if stop(); err != nil {
		return err
	}

	var orders, ordered, charges, charged int
	err = admin.QueryRow(ctx, `SELECT * FROM
		(SELECT count(*), sum(cents) FROM `+pgx.Identifier{run + "_shop", "orders"}.Sanitize()+`) AS shop,
		(SELECT sum(charges), sum(cents) FROM `+pgx.Identifier{run + "_ledger", "accounts"}.Sanitize()+`) AS ledger`,
	).Scan(&orders, &ordered, &charges, &charged)
	if err != nil {
		return err
	}
	env.Printf("\norders   %5d  for %d cents\ncharges  %5d  for %d cents\nreceipts %5d\n", orders, ordered, charges, charged, total)
	if charges != orders || charged != ordered || total != orders {
		return errors.New("the books do not agree")
	}
	env.Printf("\nEvery order was charged once, and has one receipt.\n")
	return nil
}
