package interop

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

type message = consumer.Message[string, []byte]

// run starts a member that works until its context ends.
func (g *group) run(name string, work func(context.Context) error) *member {
	g.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := work(ctx); err != nil {
			g.t.Errorf("%s: %v", name, err)
		}
	})
	stop := func() { cancel(); running.Wait() }
	g.t.Cleanup(stop)
	return g.admit(name, stop)
}

// newKeyweir makes a consumer that fails the records that refuse picks, if it is not nil.
func (g *group) newKeyweir(name string, config consumer.Config, refuse func(message) bool) *consumer.Consumer {
	g.t.Helper()
	config.Cluster, config.Group = g.Cluster.Cluster, g.name
	c, err := consumer.New(config, consumer.Handle(keyweir.RawTopic(g.topic), func(_ context.Context, m message) error {
		if refuse != nil && refuse(m) {
			return errors.New("refused")
		}
		if m.Key == "0" {
			time.Sleep(5 * time.Millisecond) // A slow key makes records finish out of log order.
		}
		g.note(name, position{m.Partition, m.Offset})
		return nil
	}))
	if err != nil {
		g.t.Fatal(err)
	}
	return c
}

func (g *group) joinKeyweir(config consumer.Config, refuse func(message) bool) *member {
	g.t.Helper()
	name := testkafka.Name("keyweir")
	return g.run(name, g.newKeyweir(name, config, refuse).Run)
}

// rollTo replaces every member with one of keyweir's.
func (g *group) rollTo(config rebalance.Config) {
	g.t.Helper()
	g.roll(func() *member { return g.joinKeyweir(consumer.Config{Rebalance: config}, nil) })
}

// The Go peers keep their defaults but for the heartbeat, which sets the pace of a rebalance.
const peerHeartbeat = 300 * time.Millisecond

type saramaHandler struct {
	group *group
	name  string
}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		h.group.note(h.name, position{m.Partition, m.Offset})
		session.MarkMessage(m, "")
	}
	return nil
}

func (g *group) joinSarama() *member {
	g.t.Helper()
	name, config := testkafka.Name("sarama"), sarama.NewConfig()
	config.Consumer.Group.Heartbeat.Interval = peerHeartbeat
	return g.run(name, func(ctx context.Context) error {
		client, err := sarama.NewConsumerGroup(g.Brokers, g.name, config)
		if err != nil {
			return err
		}
		for ctx.Err() == nil {
			if err := client.Consume(ctx, []string{g.topic}, saramaHandler{g, name}); err != nil && ctx.Err() == nil {
				return errors.Join(err, client.Close())
			}
		}
		return client.Close()
	})
}

func (g *group) joinKafkaGo() *member {
	g.t.Helper()
	name := testkafka.Name("kafka-go")
	return g.run(name, func(ctx context.Context) error {
		reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: g.Brokers, GroupID: g.name, Topic: g.topic,
			HeartbeatInterval: peerHeartbeat, CommitInterval: time.Second})
		for {
			m, err := reader.FetchMessage(ctx)
			if err == nil {
				g.note(name, position{int32(m.Partition), m.Offset})
				err = reader.CommitMessages(ctx, m)
			}
			if ctx.Err() != nil {
				return reader.Close()
			}
			if err != nil {
				return errors.Join(err, reader.Close())
			}
		}
	})
}
