package contestant

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

// consumeKeyweir runs keyweir with its defaults, apart from what the workload sets.
func consumeKeyweir(ctx context.Context, job *trial.Job, h *trial.Handler) error {
	config := consumer.Config{
		Cluster: keyweir.Cluster{Brokers: job.Brokers}, Group: job.Group,
		Concurrency: job.Concurrency, BufferBytes: int64(job.BufferBytes),
		Ordering: map[trial.Order]consumer.Ordering{trial.ByPartition: consumer.ByPartition, trial.Unordered: consumer.Unordered}[job.Order],
	}
	switch job.Protocol {
	case trial.KIP848:
		config.Rebalance.Protocol = rebalance.KIP848
	case trial.Share:
		config.Share = &share.Config{}
		// A share group needs a place for failures, and the benchmark expects none.
		config.DeadLetter.Drop = func(_ context.Context, f consumer.Failure) error {
			return fmt.Errorf("refusing to drop a record: %w", f.Err)
		}
	}
	if job.Failing {
		config.Retry.InitialWait = trial.RetryWait
	}
	if job.Telemetry {
		config.Cluster.TracerProvider, config.Cluster.MeterProvider = newTelemetry()
	}
	raw := keyweir.RawTopic(job.Topic)
	if job.Tenants {
		raw = raw.WithTenant(func(_ string, value []byte) string { return job.Tenant(job.Decode(value).Chain) })
	}
	handler := handle(raw, h, job.Decode)
	if job.Purchases {
		handler = handle(keyweir.ExternalTopic[trial.Purchase](job.Topic, entity), h, func(p trial.Purchase) trial.Event { return p.Event })
	}
	if job.Once {
		config.ExactlyOnce, handler = true, handleAndEmit(raw, job, h)
		config.Cluster.Options = append(config.Cluster.Options, kgo.ProducerBatchCompression(kgo.NoCompression()))
	}
	if job.Restarts() {
		config.Cluster.Options = append(config.Cluster.Options, kgo.WithHooks(receivedBytes{h.Ledger}))
	}
	c, err := consumer.New(config, handler)
	if err != nil {
		return err
	}
	err = c.Run(ctx)
	h.Ledger.NoteReads(c.Status().RereadBytes, 0)
	return err
}

// handleAndEmit copies each record to the output topic.
func handleAndEmit(raw keyweir.Topic[string, []byte], job *trial.Job, h *trial.Handler) consumer.Handler {
	keys := keyNames(job)
	outputs := keyweir.NewTopic(job.Output, entity, func(value []byte) string { return keys[job.Decode(value).Chain] }).WithCodec(raw.Codec())
	return consumer.Handle(raw, func(ctx context.Context, m consumer.Message[string, []byte]) error {
		if err := h.Handle(job.Decode(m.Value)); err != nil {
			return err
		}
		return consumer.Emit(ctx, outputs, m.Value)
	})
}

// receivedBytes counts what the brokers send, which also shows the reading that keyweir does not count itself.
type receivedBytes struct{ ledger *trial.Ledger }

func (r receivedBytes) OnBrokerRead(_ kgo.BrokerMetadata, _ int16, bytes int, _, _ time.Duration, _ error) {
	r.ledger.NoteReads(0, int64(bytes))
}

func handle[V any](topic keyweir.Topic[string, V], h *trial.Handler, event func(V) trial.Event) consumer.Handler {
	if h.Spec.Batch == 0 {
		return consumer.Handle(topic, func(_ context.Context, m consumer.Message[string, V]) error {
			return h.Handle(event(m.Value))
		})
	}
	return consumer.HandleBatch(topic, consumer.Batch{MaxRecords: h.Spec.Batch}, func(_ context.Context, batch []consumer.Message[string, V]) error {
		h.HandleBatch(len(batch), func(i int) trial.Event { return event(batch[i].Value) })
		return nil
	})
}
