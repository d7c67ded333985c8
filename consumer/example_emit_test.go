package consumer_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/keyweir/keyweir/consumer"
)

// The handler runs twice for this upload, and a reader sees one output.
func ExampleEmit() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "transcoder", ExactlyOnce: true},
		consumer.Handle(Events, func(ctx context.Context, m EventMessage) error {
			fmt.Println(m.Key, m.Value.Stage, "attempt", m.Attempt)
			if m.Value.Stage != "UPLOADED" {
				stop()
				return nil
			}
			if err := consumer.Emit(ctx, Events, Event{m.Key, fmt.Sprint("CONVERTED-", m.Attempt)}); err != nil {
				return err
			}
			if m.Attempt == 1 {
				return errors.New("the disk is full") // so this call's output is never seen
			}
			return nil
		}))
	// Output:
	// u-17 UPLOADED attempt 1
	// u-17 UPLOADED attempt 2
	// u-17 CONVERTED-2 attempt 1
}
