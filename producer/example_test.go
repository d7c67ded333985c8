package producer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

type UploadID string

type Event struct {
	Upload UploadID `json:"uploadId"`
	Stage  string   `json:"stage"`
}

var (
	Upload = keying.String[UploadID]("upload")
	Events = keyweir.NewTopic("upload.events", Upload, func(e Event) UploadID { return e.Upload })
)

// connect returns a client of an embedded broker.
func connect() (client *producer.Client, stop func()) {
	broker := kfake.MustCluster(kfake.SeedTopics(3, Events.Name()))
	client, err := producer.New(producer.Config{
		Cluster: keyweir.Cluster{Brokers: broker.ListenAddrs(), Logger: slog.New(slog.DiscardHandler)},
	})
	if err != nil {
		log.Fatal(err)
	}
	return client, func() {
		if err := client.Close(context.Background()); err != nil {
			log.Fatal(err)
		}
		broker.Close()
	}
}

func Example() {
	client, stop := connect()
	defer stop()
	ctx, events := context.Background(), producer.For(client, Events)

	fmt.Println(events.Send(ctx, Event{Upload: "u-17", Stage: "UPLOADED"}, producer.WithHeader("source", []byte("web"))))
	fmt.Println(events.Delete(ctx, "u-17"))
	// Output:
	// <nil>
	// <nil>
}

// A failure stops its key until Flush has returned it.
func ExampleSender_SendAsync() {
	client, stop := connect()
	defer stop()
	ctx, events := context.Background(), producer.For(client, Events)

	events.SendAsync(ctx, Event{"u-17", "UPLOADED"})
	events.SendAsync(ctx, Event{"u-17", "CONVERTING"}, producer.WithHeader("audio", make([]byte, 2<<20)))
	events.SendAsync(ctx, Event{"u-17", "COMPLETED"})
	events.SendAsync(ctx, Event{"u-18", "UPLOADED"})

	if failures, ok := errors.AsType[*producer.Failures](client.Flush(ctx)); ok {
		for _, e := range failures.Records {
			fmt.Printf("%s: %v (held back: %t)\n", e.Key, e.Outcome, errors.Is(e, producer.ErrEarlierFailure))
		}
	}
	// Output:
	// u-17: record not written (held back: false)
	// u-17: record not written (held back: true)
}

func ExampleSender_SendMany() {
	client, stop := connect()
	defer stop()

	err := producer.For(client, Events).SendMany(context.Background(), []Event{{"u-17", "UPLOADED"}, {"", "UPLOADED"}})
	if failures, ok := errors.AsType[*producer.Failures](err); ok {
		for _, e := range failures.Records {
			fmt.Println("value", e.Index, "has no ID:", errors.Is(e, keying.ErrEmptyID))
		}
	}
	// Output: value 1 has no ID: true
}
