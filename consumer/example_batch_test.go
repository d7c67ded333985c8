package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir/consumer"
)

func ExampleHandleBatch() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-18", "UPLOADED"}, Event{"u-17", "COMPLETED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "sink"},
		consumer.HandleBatch(Events, consumer.Batch{MaxRecords: 3, MaxWait: time.Second}, func(_ context.Context, batch []EventMessage) error {
			fmt.Println("BEGIN")
			for _, m := range batch {
				fmt.Println("upsert", m.Key, m.Value.Stage)
			}
			fmt.Println("COMMIT")
			stop()
			return nil
		}))
	// Output:
	// BEGIN
	// upsert u-17 UPLOADED
	// upsert u-18 UPLOADED
	// upsert u-17 COMPLETED
	// COMMIT
}

// A failed record comes again, followed by its key's later ones. Others are done.
func ExampleBatchErrors() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-18", "UPLOADED"}, Event{"u-17", "COMPLETED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "sink"},
		consumer.HandleBatch(Events, consumer.Batch{MaxWait: 200 * time.Millisecond}, func(_ context.Context, batch []EventMessage) error {
			var events []Event
			failed := consumer.BatchErrors{}
			for i, m := range batch {
				if events = append(events, m.Value); m.Offset == 0 && m.Attempt == 1 {
					failed[i] = errors.New("the row is locked")
				}
			}
			if fmt.Println(events); len(failed) == 0 {
				stop()
			}
			return failed
		}))
	// Output:
	// [{u-17 UPLOADED} {u-18 UPLOADED} {u-17 COMPLETED}]
	// [{u-17 UPLOADED} {u-17 COMPLETED}]
}
