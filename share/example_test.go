package share_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/share"
)

// printer is a [share.Work] whose jobs are so short that it does them in Add.
type printer struct{ printed func() }

func (printer) Capacity(string) (records int, outage bool) { return 8, false }

func (p printer) Add(d *share.Delivery) {
	fmt.Printf("%s, delivery %d\n", d.Record.Value, d.Count)
	d.Accept()
	p.printed()
}

func (printer) Rescue(_ context.Context, d *share.Delivery) error {
	_, err := fmt.Printf("giving up on %s\n", d.Record.Value)
	return err
}

func (printer) Drain(context.Context) (cancelled int) { return 0 }

// A program with a loop of its own runs a member without package consumer.
func ExampleMember() {
	broker := kfake.MustCluster(kfake.SeedTopics(1, "jobs"))
	defer broker.Close()
	enqueue(broker, "resize photo 7")

	member, err := share.NewMember(share.Options{
		Cluster: keyweir.Cluster{Brokers: broker.ListenAddrs(), Logger: slog.New(slog.DiscardHandler)},
		Group:   "workers",
		Topics:  []string{"jobs"},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = member.Run(ctx, printer{printed: stop})
	fmt.Println("held:", member.Status().Held, "error:", err)
	// Output:
	// resize photo 7, delivery 1
	// held: 0 error: <nil>
}

func enqueue(broker *kfake.Cluster, job string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...))
	if err == nil {
		err = client.ProduceSync(context.Background(), &kgo.Record{Topic: "jobs", Value: []byte(job)}).FirstErr()
		client.Close()
	}
	if err != nil {
		log.Fatal(err)
	}
}
