package consumer_test

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/consumer"
)

func TestConsumedMessagesCountsDeliveriesAndNotFinishes(t *testing.T) {
	over(t, bothKinds, func(_ *testing.T, w *world) {
		cfg, o := w.otelConfig()
		topic, release := w.Topic(1), make(chan struct{})
		w.Produce(&kgo.Record{Topic: topic, Key: []byte("a"), Value: []byte(`{"ID":"a"}`)})
		w.start(cfg, consumer.Handle(otelTopic(topic), func(ctx context.Context, m consumer.Message[string, otelEvent]) error {
			if m.Attempt == 1 {
				return errors.New("not yet")
			}
			return wait(ctx, release)
		}))
		o.reaches("messaging.client.consumed.messages", 2)
		o.reaches("finished", 0)
		close(release)
		o.reaches("finished", 1)
		o.reaches("messaging.client.consumed.messages", 2)
	})
}
