package consumer_test

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/consumer"
)

// This handler takes one of the 64 workers, and leaves the rest to other topics.
func ExampleHandler_WithConcurrency() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-18", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "transcoder"},
		consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
			fmt.Println("begin", m.Key)
			time.Sleep(10 * time.Millisecond) // the work
			if fmt.Println("end", m.Key); m.Key == "u-18" {
				stop()
			}
			return nil
		}).WithConcurrency(1))
	// Output:
	// begin u-17
	// end u-17
	// begin u-18
	// end u-18
}

func ExampleHandler_WithRateLimit() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-17", "CONVERTING"}, Event{"u-17", "COMPLETED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	began := time.Now()
	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "webhooks"},
		consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
			if m.Value.Stage == "COMPLETED" {
				fmt.Println("three calls took 100 ms or more:", time.Since(began) >= 100*time.Millisecond)
				stop()
			}
			return nil
		}).WithRateLimit(rate.NewLimiter(20, 1))) // 20 calls a second
	// Output: three calls took 100 ms or more: true
}

// A consumer can join its group paused, and start work when the service is ready.
func ExampleConsumer_Pause() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c, err := consumer.New(consumer.Config{Cluster: cluster, Group: "transcoder"},
		consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
			fmt.Println("transcoding", m.Key)
			stop()
			return nil
		}))
	if err != nil {
		log.Panic(err)
	}

	if err := c.Pause(Events.Name()); err != nil {
		log.Panic(err)
	}
	time.AfterFunc(100*time.Millisecond, func() {
		fmt.Println("the cache is warm")
		if err := c.Resume(Events.Name()); err != nil {
			log.Panic(err)
		}
	})
	if err := c.Run(ctx); err != nil {
		log.Panic(err)
	}
	// Output:
	// the cache is warm
	// transcoding u-17
}

// The limit can change at any time, even from a handler.
func ExampleConsumer_SetConcurrency() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-18", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	var both sync.WaitGroup
	both.Add(2)
	var c *consumer.Consumer
	c, err := consumer.New(consumer.Config{Cluster: cluster, Group: "transcoder", Concurrency: 1},
		consumer.Handle(Events, func(context.Context, EventMessage) error {
			err := c.SetConcurrency(2)
			both.Done()
			both.Wait() // which one worker could never get past
			stop()
			return err
		}))
	if err != nil {
		log.Panic(err)
	}
	if err := c.Run(ctx); err != nil {
		log.Panic(err)
	}
	fmt.Println(c.Status().Topics[0].Finished, "calls ran at once")
	// Output: 2 calls ran at once
}
