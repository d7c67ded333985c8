package table_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
	"github.com/keyweir/keyweir/table"
)

type Price struct {
	SKU   string
	Cents int
}

var Prices = keyweir.NewTopic("prices", keying.String[string]("sku"), func(p Price) string { return p.SKU })

// A service reads a price, changes it, and waits until it sees its own write.
func ExampleOpen() {
	broker := kfake.MustCluster(kfake.SeedTopics(3, "prices"))
	defer broker.Close()
	ctx, cluster := context.Background(), keyweir.Cluster{Brokers: broker.ListenAddrs()}
	client, err := producer.New(producer.Config{Cluster: cluster})
	check(err)
	sender := producer.For(client, Prices)
	check(sender.Send(ctx, Price{"tea", 300}))

	prices, err := table.Open(ctx, cluster, Prices)
	check(err)
	defer prices.Close()
	fmt.Println(prices.Get("tea"))

	partition, offset, err := sender.SendAsync(ctx, Price{"tea", 350}).Position(ctx)
	check(err)
	check(prices.WaitFor(ctx, partition, offset))
	fmt.Println(prices.Get("tea"))
	check(client.Close(ctx))
	// Output:
	// {tea 300} true
	// {tea 350} true
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
