package consumer_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

type UploadID string

type Event struct {
	Upload UploadID `json:"uploadId"`
	Stage  string   `json:"stage"`
}

type EventMessage = consumer.Message[UploadID, Event]

var (
	Upload = keying.String[UploadID]("upload")
	Events = keyweir.NewTopic("upload.events", Upload, func(e Event) UploadID { return e.Upload })
)

// embeddedCluster starts a broker and sends it the events. One with no stage is
// sent as a tombstone.
func embeddedCluster(events ...Event) (cluster keyweir.Cluster, shutDown func()) {
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, Events.Name(), "transcoder.dlq"))
	cluster = keyweir.Cluster{Brokers: broker.ListenAddrs(), Logger: slog.New(slog.DiscardHandler)}
	ctx := context.Background()
	client, err := producer.New(producer.Config{Cluster: cluster})
	if err != nil {
		log.Panic(err)
	}
	sender := producer.For(client, Events)
	for _, e := range events {
		if e.Stage == "" {
			err = sender.Delete(ctx, e.Upload)
		} else {
			err = sender.Send(ctx, e)
		}
		if err != nil {
			log.Panic(err)
		}
	}
	if err := client.Close(ctx); err != nil {
		log.Panic(err)
	}
	return cluster, broker.Close
}

// runConsumer runs a consumer until ctx ends.
func runConsumer(ctx context.Context, cfg consumer.Config, handlers ...consumer.Handler) {
	c, err := consumer.New(cfg, handlers...)
	if err != nil {
		log.Panic(err)
	}
	if err := c.Run(ctx); err != nil {
		log.Panic(err)
	}
}

// An upload's events arrive in order, and its deletion arrives as a tombstone.
func Example() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-17", "COMPLETED"}, Event{Upload: "u-17"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background()) // signal.NotifyContext in a service
	defer stop()

	c, err := consumer.New(consumer.Config{Cluster: cluster, Group: "transcoder"},
		consumer.Handle(Events, func(_ context.Context, m consumer.Message[UploadID, Event]) error {
			if m.Tombstone {
				fmt.Println(m.Key, "was deleted")
				stop()
				return nil
			}
			fmt.Println(m.Key, "is", m.Value.Stage)
			return nil
		}))
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("Run returned", c.Run(ctx))
	// Output:
	// u-17 is UPLOADED
	// u-17 is COMPLETED
	// u-17 was deleted
	// Run returned <nil>
}

// One field turns the consumer into a queue with no order.
func Example_shareGroup() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{
		Cluster: cluster, Group: "transcoder",
		Share:      &share.Config{},
		DeadLetter: consumer.DeadLetter{Topic: "transcoder.dlq"},
	}, consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
		fmt.Println("transcoding", m.Key)
		stop()
		return nil
	}))
	// Output: transcoding u-17
}

// Hooks bracket the calls for a partition.
func Example_rebalanceHooks() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())
	report := func(verb string) rebalance.Hook {
		return func(_ context.Context, e rebalance.Event) error {
			fmt.Println(verb, e.Partitions)
			return nil
		}
	}

	runConsumer(ctx, consumer.Config{
		Cluster: cluster, Group: "transcoder",
		Rebalance: rebalance.Config{OnAssigned: report("assigned"), OnRevoked: report("revoked")},
	}, consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
		fmt.Println("transcoding", m.Key)
		stop()
		return nil
	}))
	// Output:
	// assigned [upload.events/0]
	// transcoding u-17
	// revoked [upload.events/0]
}

// ByPartition makes different keys wait for each other too.
func ExampleOrdering() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-18", "UPLOADED"}, Event{"u-19", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "audit", Ordering: consumer.ByPartition},
		consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
			if fmt.Println(m.Offset, m.Key); m.Key == "u-19" {
				stop()
			}
			return nil
		}))
	// Output:
	// 0 u-17
	// 1 u-18
	// 2 u-19
}

// A new group can begin at a point in time.
func ExampleAt() {
	cluster, shutDown := embeddedCluster()
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())
	client, err := producer.New(producer.Config{Cluster: cluster})
	if err != nil {
		log.Panic(err)
	}
	events := producer.For(client, Events)
	events.SendAsync(ctx, Event{"u-17", "UPLOADED"}, producer.WithTimestamp(time.Now().Add(-2*time.Hour)))
	events.SendAsync(ctx, Event{"u-17", "COMPLETED"})
	if err := client.Close(ctx); err != nil {
		log.Panic(err)
	}

	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "dashboard", Start: consumer.At(time.Now().Add(-time.Hour))},
		consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
			fmt.Println(m.Key, "is", m.Value.Stage)
			stop()
			return nil
		}))
	// Output: u-17 is COMPLETED
}

func ExampleConsumer_Status() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "UPLOADED"}, Event{"u-17", "COMPLETED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c, err := consumer.New(consumer.Config{Cluster: cluster, Group: "transcoder"},
		consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
			if m.Value.Stage == "COMPLETED" {
				stop()
			}
			return nil
		}))
	if err != nil {
		log.Panic(err)
	}
	if err := c.Run(ctx); err != nil {
		log.Panic(err)
	}

	status := c.Status()
	fmt.Println(status.State, "after", status.Topics[0].Finished, "records of", status.Topics[0].Name)
	// Output: stopped after 2 records of upload.events
}

// A consumer that has not joined its group is alive, but not ready.
func ExampleConsumer_Readiness() {
	cluster, shutDown := embeddedCluster()
	defer shutDown()
	c, err := consumer.New(consumer.Config{Cluster: cluster, Group: "transcoder"},
		consumer.Handle(Events, func(context.Context, EventMessage) error { return nil }))
	if err != nil {
		log.Panic(err)
	}

	mux := http.NewServeMux()
	mux.Handle("/livez", c.Liveness())
	mux.Handle("/readyz", c.Readiness())

	for _, path := range []string{"/livez", "/readyz"} {
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Print(path, " ", answer.Code, " ", answer.Body)
	}
	// Output:
	// /livez 200 disconnected
	// /readyz 503 disconnected
}
