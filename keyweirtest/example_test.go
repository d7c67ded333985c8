package keyweirtest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keyweirtest"
	"github.com/keyweir/keyweir/rebalance"
)

func charge(_ context.Context, m consumer.Message[OrderID, Order]) error {
	if m.Value.Cents < 0 {
		return consumer.Permanent(errors.New("negative amount"))
	}
	fmt.Println("charged", m.Key, m.Value.Cents)
	return nil
}

// In these examples, the function given to test is the body of a test.
func Example() {
	test(func(t testing.TB) {
		kafka := keyweirtest.Start(t)
		kafka.CreateTopics(3, Orders.Name(), "billing.dlq")
		kafka.Run(consumer.Config{Group: "billing", DeadLetter: consumer.DeadLetter{Topic: "billing.dlq"}},
			consumer.Handle(Orders, charge))

		keyweirtest.Send(kafka, Orders, Order{"o-1", 500}, Order{"o-2", -1})
		kafka.WaitCaughtUp("billing")

		for _, letter := range kafka.DeadLetters("billing.dlq") {
			fmt.Printf("gave up on %s: %s\n", letter.Key, letter.Error)
		}
	})
	// Output:
	// charged o-1 500
	// gave up on o-2: permanent failure: negative amount
}

func ExampleRead() {
	test(func(t testing.TB) {
		kafka := keyweirtest.Start(t)
		kafka.CreateTopics(1, Orders.Name())
		kafka.Write(keyweirtest.RecordOf(Orders, Order{"o-1", 500}), keyweirtest.Tombstone(Orders, "o-1"))

		for _, m := range keyweirtest.Read(kafka, Orders) {
			fmt.Println(m.Key, m.Value.Cents, m.Tombstone)
		}
	})
	// Output:
	// o-1 500 false
	// o-1 0 true
}

func ExampleMember_Handover() {
	test(func(t testing.TB) {
		kafka := keyweirtest.Start(t)
		kafka.CreateTopics(1, Orders.Name())
		member := kafka.Run(consumer.Config{Group: "billing", Rebalance: rebalance.Config{
			OnAssigned: func(_ context.Context, e rebalance.Event) error {
				fmt.Println("assigned", e.Partitions)
				return nil
			},
		}}, consumer.Handle(Orders, charge))
		keyweirtest.Send(kafka, Orders, Order{"o-1", 500})
		kafka.WaitCaughtUp("billing")

		member.Handover()
		keyweirtest.Send(kafka, Orders, Order{"o-2", 700})
		kafka.WaitCaughtUp("billing")
	})
	// Output:
	// assigned [orders/0]
	// charged o-1 500
	// assigned [orders/0]
	// charged o-2 700
}

func ExampleCall() {
	test(func(t testing.TB) {
		handler := consumer.Handle(Orders, charge)

		got := keyweirtest.Call(t, handler, keyweirtest.RecordOf(Orders, Order{"o-1", -1}))
		fmt.Println(got.Outcome)

		got = keyweirtest.Call(t, handler, keyweirtest.Record{Topic: "orders", Value: []byte("not JSON")})
		fmt.Println(got.Outcome)
	})
	// Output:
	// permanent
	// undecodable
}
