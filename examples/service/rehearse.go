package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/producer"
)

// rehearse points the cluster at an embedded broker, and sends it 20 orders a
// second until stop is called. One in 200, the first among them, is a dead letter.
func rehearse(ctx context.Context, s settings, cluster *keyweir.Cluster) (stop func(), err error) {
	embedded, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, s.topic, s.deadLetters))
	if err != nil {
		return nil, err
	}
	cluster.Brokers = embedded.ListenAddrs()
	client, err := producer.New(producer.Config{Cluster: *cluster})
	if err != nil {
		embedded.Close()
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		sender, tick := producer.For(client, Orders.WithName(s.topic)), time.Tick(50*time.Millisecond)
		for i := 0; ctx.Err() == nil; i++ {
			order := Order{ID: OrderID(fmt.Sprint("order-", i/3)), Cents: i%200 - 1}
			if err := sender.Send(ctx, order); err != nil && ctx.Err() == nil {
				cluster.Logger.Error("could not send an order", "error", err)
			}
			<-tick
		}
	}()
	return func() {
		cancel()
		<-done
		_ = client.Close(ctx) // it reports only on asynchronous sends
		embedded.Close()
	}, nil
}
