// Quickstart sends a few events, handles them and exits. It starts an embedded
// broker, unless -brokers names a real one.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

type UploadID string

type Event struct {
	Upload UploadID `json:"uploadId"`
	Stage  string   `json:"stage"`
}

var (
	name   = "quickstart-" + rand.Text()[:8] // of the topic and the group, new for each run
	Upload = keying.String[UploadID]("upload")
	Events = keyweir.NewTopic(name, Upload, func(e Event) UploadID { return e.Upload })
)

func sendAndHandle(ctx context.Context, cluster keyweir.Cluster) error {
	client, err := producer.New(producer.Config{Cluster: cluster})
	if err != nil {
		return err
	}
	events := []Event{{"u-1", "UPLOADED"}, {"u-2", "UPLOADED"}, {"u-1", "COMPLETED"}, {"u-2", "COMPLETED"}}
	err = producer.For(client, Events).SendMany(ctx, events) // each is keyed by its upload
	if err := errors.Join(err, client.Close(ctx)); err != nil {
		return err
	}

	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	var handled atomic.Int64
	c, err := consumer.New(consumer.Config{Cluster: cluster, Group: name},
		// One upload's events come in order. Different uploads run in parallel.
		consumer.Handle(Events, func(_ context.Context, m consumer.Message[UploadID, Event]) error {
			fmt.Println(m.Key, m.Value.Stage)
			if int(handled.Add(1)) == len(events) {
				stop() // a service would run until it gets a signal
			}
			return nil // an error here would mean "try again"
		}))
	if err != nil {
		return err
	}
	if err := c.Run(ctx); err != nil { // once ctx ends, it drains, commits and leaves
		return err
	}
	if n := int(handled.Load()); n != len(events) {
		return fmt.Errorf("handled %d of %d events", n, len(events))
	}
	return nil
}

// run provides a broker and the topic, which a service would already have.
func run(ctx context.Context, brokers string) error {
	if brokers == "" {
		embedded := kfake.MustCluster()
		defer embedded.Close()
		brokers = embedded.ListenAddrs()[0]
	}
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(strings.Fields(strings.ReplaceAll(brokers, ",", " "))...))
	if err != nil {
		return err
	}
	defer admin.Close()
	if _, err := admin.CreateTopic(ctx, 3, -1, nil, name); err != nil {
		return fmt.Errorf("creating the topic: %w", err)
	}
	err = sendAndHandle(ctx, keyweir.Cluster{Brokers: []string{brokers}})
	_, groupErr := admin.DeleteGroup(context.Background(), name)
	_, topicErr := admin.DeleteTopic(context.Background(), name)
	return errors.Join(err, groupErr, topicErr)
}

func main() {
	brokers := flag.String("brokers", "", "Kafka's `host:port` list (default: an embedded broker)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *brokers)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
