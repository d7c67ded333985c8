package contestant

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

var entity = keying.String[string]("key")

type keyweirSender struct {
	sync   bool
	client *producer.Client
	events *producer.Sender[string, trial.Event]
}

func newKeyweirSender(job *trial.Job) (sender, error) {
	client, err := producer.New(producer.Config{Cluster: keyweir.Cluster{
		Brokers: job.Brokers, Options: []kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression())},
	}})
	if err != nil {
		return nil, err
	}
	keys := keyNames(job)
	topic := keyweir.NewTopic(job.Topic, entity, func(e trial.Event) string { return keys[e.Chain] })
	if !job.JSON {
		topic = topic.WithCodec(rawEvents{&job.Data})
	}
	return &keyweirSender{sync: job.Sync, client: client, events: producer.For(client, topic)}, nil
}

func (s *keyweirSender) send(ctx context.Context, _ string, e trial.Event) error {
	if s.sync {
		return s.events.Send(ctx, e)
	}
	s.events.SendAsync(ctx, e)
	return nil
}

func (s *keyweirSender) flush(ctx context.Context) error { return s.client.Flush(ctx) }

// rawEvents is the encoding that the peers use, as a codec.
type rawEvents struct{ data *trial.Data }

func (c rawEvents) Encode(_ context.Context, e trial.Event, headers keyweir.Headers) ([]byte, keyweir.Headers, error) {
	return c.data.Encode(e), headers, nil
}

func (c rawEvents) Decode(_ context.Context, value []byte, _ keyweir.Headers) (trial.Event, error) {
	return c.data.Decode(value), nil
}
