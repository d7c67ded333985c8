package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir/consumer"
)

// A record that fails is tried again before its key's next one.
func ExampleRetry() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-17", "COMPLETED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{
		Cluster: cluster, Group: "transcoder",
		Retry: consumer.Retry{InitialWait: 10 * time.Millisecond, MaxWait: time.Minute},
	}, consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
		fmt.Println(m.Value.Stage, "attempt", m.Attempt)
		if m.Value.Stage == "COMPLETED" {
			stop()
		} else if m.Attempt < 3 {
			return errors.New("the file is not there yet")
		}
		return nil
	}))
	// Output:
	// UPLOADED attempt 1
	// UPLOADED attempt 2
	// UPLOADED attempt 3
	// COMPLETED attempt 1
}

// While one key waits, even the only worker is free for other keys.
func ExampleRetryAfter() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-17", "COMPLETED"}, Event{"u-18", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "webhooks", Concurrency: 1},
		consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
			fmt.Println("posting", m.Key, m.Value.Stage)
			if m.Key == "u-17" {
				return consumer.RetryAfter(time.Minute, errors.New("429 Too Many Requests"))
			}
			stop()
			return nil
		}))
	// Output:
	// posting u-17 UPLOADED
	// posting u-18 UPLOADED
}

// A permanent failure goes to DeadLetter at once, and its key moves on.
func ExamplePermanent() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "MISLAID"}, Event{"u-17", "COMPLETED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{
		Cluster: cluster, Group: "transcoder",
		DeadLetter: consumer.DeadLetter{Drop: func(_ context.Context, f consumer.Failure) error {
			fmt.Printf("dropped %s: %v\n", f.Value, f.Err)
			return nil
		}},
	}, consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
		if m.Value.Stage != "COMPLETED" {
			return consumer.Permanent(errors.New("unknown stage"))
		}
		fmt.Println(m.Key, "is", m.Value.Stage)
		stop()
		return nil
	}))
	// Output:
	// dropped {"uploadId":"u-17","stage":"MISLAID"}: permanent failure: unknown stage
	// u-17 is COMPLETED
}

// An outage spends no attempts, however long it lasts.
func ExampleUnavailable() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	refusals := 2
	runConsumer(ctx, consumer.Config{
		Cluster: cluster, Group: "transcoder",
		Retry:      consumer.Retry{MaxAttempts: 1, InitialWait: 10 * time.Millisecond},
		DeadLetter: consumer.DeadLetter{Topic: "transcoder.dlq"},
	}, consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
		if refusals--; refusals >= 0 {
			fmt.Println("the database is down")
			return consumer.Unavailable(errors.New("connection refused"))
		}
		fmt.Println("stored", m.Key, "on attempt", m.Attempt)
		stop()
		return nil
	}))
	// Output:
	// the database is down
	// the database is down
	// stored u-17 on attempt 1
}

// A dead letter has the original bytes, so the source's description reads it.
func ExampleDeadLetter() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())
	runConsumer(ctx, consumer.Config{
		Cluster: cluster, Group: "transcoder",
		Retry:      consumer.Retry{MaxAttempts: 2},
		DeadLetter: consumer.DeadLetter{Topic: "transcoder.dlq"},
	}, consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
		if m.Attempt == 2 {
			stop() // Run still waits for this call and its dead letter
		}
		return errors.New("no audio track")
	}))

	ctx, stop = context.WithCancel(context.Background())
	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "support"},
		consumer.Handle(Events.WithName("transcoder.dlq"), func(_ context.Context, m EventMessage) error {
			fmt.Println(m.Key, m.Value.Stage)
			for _, h := range m.Headers {
				fmt.Printf("%s: %s\n", h.Key, h.Value)
			}
			stop()
			return nil
		}))
	// Output:
	// u-17 UPLOADED
	// __dlq.errors.topic: upload.events
	// __dlq.errors.partition: 0
	// __dlq.errors.offset: 0
	// __dlq.errors.group: transcoder
	// __dlq.errors.delivery.count: 2
	// __dlq.errors.message: no audio track
}

func ExampleHandler_WithTimeout() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "transcoder"},
		consumer.Handle(Events, func(ctx context.Context, _ EventMessage) error {
			<-ctx.Done() // a request that hangs
			fmt.Println(context.Cause(ctx))
			stop()
			return ctx.Err()
		}).WithTimeout(20*time.Millisecond))
	// Output: the call outlasted its time limit
}
