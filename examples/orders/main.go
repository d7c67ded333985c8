// Orders is an order service and its ledger, joined by Kafka. The service stores
// each order and announces it in one transaction. The ledger charges the customer
// and sends a receipt in another. Meanwhile their connections to the database keep
// being cut. It exits with an error unless every order is charged exactly once.
//
// It needs PostgreSQL, where it makes two schemas and drops them again:
//
//	go run ./examples/orders -database postgres://USER:PASSWORD@HOST/DATABASE
//	go run ./internal/dev/postgres go run ./examples/orders # starts an installed server
//
// This file is the use of keyweir. The other one makes trouble and checks the books.
package main

import (
	"context"
	"flag"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/postgres"
)

type (
	OrderID    string
	CustomerID string
)

type Order struct {
	ID       OrderID    `json:"id"`
	Customer CustomerID `json:"customer"`
	Cents    int64      `json:"cents"`
}

type Receipt struct {
	Order   OrderID `json:"order"`
	Balance int64   `json:"balance"`
}

var (
	// Orders are keyed by customer, so the ledger never runs two of one account at once.
	Orders   = keyweir.NewTopic("orders", keying.String[CustomerID]("customer"), func(o Order) CustomerID { return o.Customer })
	Receipts = keyweir.NewTopic("receipts", keying.String[OrderID]("order"), func(r Receipt) OrderID { return r.Order })
)

const (
	shopTables   = `CREATE TABLE orders (id text PRIMARY KEY, customer text NOT NULL, cents bigint NOT NULL)`
	ledgerTables = `CREATE TABLE accounts (customer text PRIMARY KEY, cents bigint NOT NULL, charges integer NOT NULL)`
)

func main() {
	database := flag.String("database", "", "PostgreSQL's `URL`")
	demo.Main(func(ctx context.Context, env *demo.Env) error {
		if *database == "" {
			*database = os.Getenv("KEYWEIR_TEST_POSTGRES")
		}
		return trial{database: *database, orders: 2000}.run(ctx, env)
	})
}

// start runs what each of the two services needs in order to publish.
func start(ctx context.Context, env *demo.Env, pool *pgxpool.Pool) (stop func(), _ error) {
	if err := postgres.Migrate(ctx, pool); err != nil {
		return nil, err
	}
	return env.Go(ctx, func(ctx context.Context) error { return postgres.Relay(ctx, pool, env.Cluster) }), nil
}

// placeOrder can be called again after an error: an order is announced only if it is new.
func placeOrder(ctx context.Context, pool *pgxpool.Pool, orders keyweir.Topic[CustomerID, Order], o Order) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		inserted, err := tx.Exec(ctx, `INSERT INTO orders VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, o.ID, o.Customer, o.Cents)
		if err != nil || inserted.RowsAffected() == 0 {
			return err
		}
		return postgres.Send(ctx, tx, orders, o)
	})
}

// charge adds to a balance, which would be wrong if it happened twice.
func charge(pool *pgxpool.Pool, orders keyweir.Topic[CustomerID, Order], receipts keyweir.Topic[OrderID, Receipt]) consumer.Handler {
	return postgres.Handle(pool, orders, func(ctx context.Context, tx pgx.Tx, m consumer.Message[CustomerID, Order]) error {
		receipt := Receipt{Order: m.Value.ID}
		err := tx.QueryRow(ctx, `INSERT INTO accounts AS a VALUES ($1, $2, 1)
			ON CONFLICT (customer) DO UPDATE SET cents = a.cents + $2, charges = a.charges + 1
			RETURNING cents`, m.Key, m.Value.Cents).Scan(&receipt.Balance)
		if err != nil {
			return err
		}
		return postgres.Send(ctx, tx, receipts, receipt)
	})
}
