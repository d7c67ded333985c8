package contestant

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// consumeWatermill reads the subscriber's channel directly, which is cheaper
// than a router. The subscriber gives out one record of each partition at a
// time, so a goroutine for each partition keeps them all busy and in order.
func consumeWatermill(ctx context.Context, job *trial.Job, h *trial.Handler) error {
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: job.Brokers, ConsumerGroup: job.Group,
		Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: saramaConfig(job),
	}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	messages, err := subscriber.Subscribe(ctx, job.Topic)
	if err != nil {
		return errors.Join(err, subscriber.Close())
	}
	var workers sync.WaitGroup
	for range job.Partitions {
		workers.Go(func() {
			for message := range messages {
				h.Insist(message.Payload)
				message.Ack()
			}
		})
	}
	<-ctx.Done()
	err = subscriber.Close()
	workers.Wait()
	return err
}
