package contestant

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// consumeKafkaGo follows kafka-go's README on explicit commits, with the commit
// interval that it advises for speed.
func consumeKafkaGo(ctx context.Context, job *trial.Job, h *trial.Handler) (err error) {
	config := kafka.ReaderConfig{
		Brokers: job.Brokers, GroupID: job.Group, Topic: job.Topic, HeartbeatInterval: job.Heartbeat,
		MaxBytes: 10e6, CommitInterval: time.Second,
		MaxWait: 500 * time.Millisecond, // Close waits for the fetch under way, 10 s by default
	}
	if job.Kind == trial.Drain {
		config.QueueCapacity = 4096
	}
	reader := kafka.NewReader(config)
	defer func() { err = errors.Join(err, reader.Close()) }()
	for ctx.Err() == nil {
		message, err := reader.FetchMessage(ctx)
		if err != nil {
			return unlessStopped(ctx, err)
		}
		h.Insist(message.Value)
		if err := reader.CommitMessages(context.Background(), message); err != nil {
			return err
		}
	}
	return nil
}

type kafkaGoSender struct {
	unanswered
	job    *trial.Job
	writer *kafka.Writer
}

func newKafkaGoSender(job *trial.Job) (sender, error) {
	s := &kafkaGoSender{job: job, writer: &kafka.Writer{
		Addr: kafka.TCP(job.Brokers...), Topic: job.Topic, Balancer: kafka.Murmur2Balancer{},
		RequiredAcks: kafka.RequireAll, BatchBytes: 1_000_000,
		// A batch leaves only when it is full or its time is up, a second by default.
		BatchTimeout: 100 * time.Microsecond,
	}}
	if !job.Sync {
		s.writer.Async, s.writer.BatchSize, s.writer.BatchTimeout = true, 1000, 10*time.Millisecond
		s.writer.Completion = func(messages []kafka.Message, err error) { s.answer(len(messages), err) }
	}
	return s, nil
}

func (s *kafkaGoSender) send(ctx context.Context, key string, e trial.Event) error {
	if !s.job.Sync {
		s.pending.Add(1)
	}
	err := s.writer.WriteMessages(ctx, kafka.Message{Key: []byte(key), Value: s.job.Encode(e)})
	if err != nil && !s.job.Sync {
		s.pending.Done()
	}
	return err
}
