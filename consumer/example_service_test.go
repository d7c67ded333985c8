package consumer_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"regexp"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

// TripEvent is what happens to a trip.
type TripEvent interface{ Trip() string }

type (
	Started struct{ ID string }
	Ended   struct {
		ID string
		Km int
	}
)

func (e Started) Trip() string { return e.ID }
func (e Ended) Trip() string   { return e.ID }

var Trips = keyweir.NewTopic("trips", keying.String[string]("trip"), TripEvent.Trip).WithCodec(
	keyweir.EventsByHeader[TripEvent]("type", keyweir.Event[Started]("started"), keyweir.Event[Ended]("ended")))

// runTrips sends events to a topic of an embedded broker, and runs a consumer until ctx ends.
func runTrips(ctx context.Context, cfg consumer.Config, handler consumer.Handler, topic string, events ...TripEvent) {
	broker := kfake.MustCluster(kfake.SeedTopics(1, topic))
	defer broker.Close()
	cfg.Group, cfg.Cluster.Brokers, cfg.Cluster.Logger = "billing", broker.ListenAddrs(), slog.New(slog.DiscardHandler)
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	client, err := producer.New(producer.Config{Cluster: cfg.Cluster})
	check(err)
	check(producer.For(client, Trips.WithName(topic)).SendMany(ctx, events))
	check(client.Close(ctx))
	c, err := consumer.New(cfg, handler)
	check(err)
	check(c.Run(ctx))
}

func ExampleHandleEvents() {
	ctx, stop := context.WithCancel(context.Background())
	handler := consumer.HandleEvents(Trips,
		consumer.On(func(_ context.Context, m consumer.Message[string, Started]) error {
			fmt.Println(m.Key, "started")
			return nil
		}),
		consumer.On(func(_ context.Context, m consumer.Message[string, Ended]) error {
			fmt.Println(m.Key, "ended after", m.Value.Km, "km")
			stop()
			return nil
		}))
	runTrips(ctx, consumer.Config{}, handler, "trips", Started{"t-1"}, Ended{"t-1", 12})
	// Output:
	// t-1 started
	// t-1 ended after 12 km
}

func ExampleHandler_Matching() {
	ctx, stop := context.WithCancel(context.Background())
	handler := consumer.Handle(Trips, func(_ context.Context, m consumer.Message[string, TripEvent]) error {
		fmt.Println(m.Key, "in", m.Topic)
		stop()
		return nil
	}).Matching(regexp.MustCompile(`^city\..+\.trips$`))
	runTrips(ctx, consumer.Config{}, handler, "city.oslo.trips", Started{"t-1"})
	// Output: t-1 in city.oslo.trips
}

// SendHeaders adds a header to every send, and middleware reads it for every handler.
func ExampleMiddleware() {
	ctx, stop := context.WithCancel(context.Background())
	var cfg consumer.Config
	cfg.Cluster.SendHeaders = func(context.Context) keyweir.Headers {
		return keyweir.Headers{{Key: "sender", Value: []byte("dispatch")}}
	}
	cfg.Middleware = []consumer.Middleware{
		func(ctx context.Context, records []consumer.Message[[]byte, []byte], next func(context.Context) error) error {
			sender, _ := records[0].Headers.Get("sender")
			err := next(ctx)
			fmt.Printf("%s from %s: %v\n", records[0].Key, sender, err)
			stop()
			return err
		},
	}
	handler := consumer.Handle(Trips, func(context.Context, consumer.Message[string, TripEvent]) error { return nil })
	runTrips(ctx, cfg, handler, "trips", Started{"t-1"})
	// Output: t-1 from dispatch: <nil>
}
