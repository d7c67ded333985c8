// Payments turns orders into charges while its members are killed, first at least
// once and then with ExactlyOnce, and counts the customers who were charged twice.
// It exits with an error if a charge is missing, or is repeated with ExactlyOnce.
//
// This file is the use of keyweir. The others start and kill the members, and count.
package main

import (
	"context"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/rebalance"
)

type CustomerID string

type Order struct {
	Customer CustomerID `json:"customerId"`
	Number   int        `json:"number"` // among the customer's orders
	Cents    int        `json:"cents"`
}

type Charge struct {
	Customer CustomerID `json:"customerId"`
	Order    int        `json:"order"`
	Cents    int        `json:"cents"`
}

var (
	customer = keying.String[CustomerID]("customer")
	orders   = keyweir.NewTopic("orders", customer, func(o Order) CustomerID { return o.Customer })
	charges  = keyweir.NewTopic("charges", customer, func(c Charge) CustomerID { return c.Customer })
)

func main() {
	serveIfMember()
	demo.Main(sale{orders: 3000, over: 3 * time.Second}.compare)
}

// serve is one member of the payments service, in a process of its own.
func serve(ctx context.Context, cluster keyweir.Cluster, s settings) error {
	cfg := consumer.Config{
		Cluster:     cluster,
		Group:       s.Group,
		ExactlyOnce: s.ExactlyOnce, // the only difference between the two runs
		// With its ID, a restarted member need not wait for the dead one's session to end.
		Rebalance: rebalance.Config{InstanceID: s.InstanceID, HeartbeatInterval: 50 * time.Millisecond},
	}
	orders, charges := orders.WithName(s.Orders), charges.WithName(s.Charges)
	c, err := consumer.New(cfg, consumer.Handle(orders, func(ctx context.Context, m consumer.Message[CustomerID, Order]) error {
		// After a crash this may run again for the same order. Only what it emits happens once.
		if err := demo.Sleep(ctx, 5*time.Millisecond); err != nil { // stands in for a fraud check
			return err
		}
		return consumer.Emit(ctx, charges, Charge{Customer: m.Key, Order: m.Value.Number, Cents: m.Value.Cents})
	}))
	if err != nil {
		return err
	}
	return c.Run(ctx)
}
