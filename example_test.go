package keyweir_test

import (
	"context"
	"fmt"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/keying"
)

type Payment struct {
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

var (
	Account  = keying.String[string]("account")
	Payments = keyweir.NewTopic("payments", Account, func(p Payment) string { return p.Account })
)

func ExampleNewTopic() {
	payments := keyweir.NewTopic("payments", Account, func(p Payment) string { return p.Account })

	id, _ := payments.IDOf(Payment{Account: "a-7", Cents: 250})
	fmt.Println(payments.Name(), payments.Entity().Name(), id)
	// Output: payments account a-7
}

func ExampleExternalTopic() {
	feed := keyweir.ExternalTopic[Payment]("db.payments", Account)

	_, ok := feed.IDOf(Payment{Account: "a-7"})
	fmt.Println(feed.External(), ok)
	// Output: true false
}

func ExampleTopic_WithName() {
	staging := Payments.WithName("staging." + Payments.Name())

	fmt.Println(staging.Name(), Payments.Name())
	// Output: staging.payments payments
}

func ExampleHeaders_With() {
	first := keyweir.Headers{}.With("tenant", []byte("north"))
	second := first.With("tenant", []byte("south"))

	before, _ := first.Get("tenant")
	after, _ := second.Get("tenant")
	fmt.Printf("%s %s %d\n", before, after, len(second))
	// Output: north south 1
}

// ofType is a codec for one event type on a topic that carries several.
type ofType[V any] struct {
	name  string
	inner keyweir.Codec[V]
}

func (c ofType[V]) Encode(ctx context.Context, value V, headers keyweir.Headers) ([]byte, keyweir.Headers, error) {
	return c.inner.Encode(ctx, value, headers.With("type", []byte(c.name)))
}

func (c ofType[V]) Decode(ctx context.Context, data []byte, headers keyweir.Headers) (zero V, _ error) {
	if name, _ := headers.Get("type"); string(name) != c.name {
		return zero, keyweir.ErrSkip
	}
	return c.inner.Decode(ctx, data, headers)
}

func ExampleCodec() {
	ctx := context.Background()
	refunds := ofType[Payment]{"refund", keyweir.JSON[Payment]()}
	charges := ofType[Payment]{"charge", keyweir.JSON[Payment]()}

	data, headers, _ := refunds.Encode(ctx, Payment{"a-7", 250}, nil)
	fmt.Println(refunds.Decode(ctx, data, headers))
	_, err := charges.Decode(ctx, data, headers)
	fmt.Println(err)
	// Output:
	// {a-7 250} <nil>
	// record skipped
}
