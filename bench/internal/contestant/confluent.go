//go:build cgo

package contestant

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

func init() {
	consumers["confluent"] = consumeConfluent
	producers["confluent"] = newConfluentSender
}

// consumeConfluent follows confluent-kafka-go's consumer example: store each
// offset once its record is handled, and let the client commit.
func consumeConfluent(ctx context.Context, job *trial.Job, h *trial.Handler) (err error) {
	config := kafka.ConfigMap{
		"bootstrap.servers": strings.Join(job.Brokers, ","), "group.id": job.Group,
		"auto.offset.reset": "earliest", "enable.auto.offset.store": false,
		"partition.assignment.strategy": "cooperative-sticky",
		// By default a full queue stops fetching for a second, and then runs dry.
		"fetch.queue.backoff.ms": 10,
	}
	if job.Heartbeat > 0 {
		config["heartbeat.interval.ms"] = int(job.Heartbeat.Milliseconds())
	}
	consumer, err := kafka.NewConsumer(&config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close()) }()
	if err := consumer.Subscribe(job.Topic, nil); err != nil {
		return err
	}
	for ctx.Err() == nil {
		switch event := consumer.Poll(100).(type) {
		case *kafka.Message:
			h.Insist(event.Value)
			if _, err := consumer.StoreMessage(event); err != nil {
				return err
			}
		case kafka.Error:
			if event.IsFatal() {
				return event
			}
		}
	}
	return nil
}

type confluentSender struct {
	unanswered
	job      *trial.Job
	producer *kafka.Producer
}

func newConfluentSender(job *trial.Job) (sender, error) {
	config := kafka.ConfigMap{
		"bootstrap.servers": strings.Join(job.Brokers, ","), "enable.idempotence": true, "acks": "all",
		"linger.ms": 10, "go.delivery.report.fields": "none", "socket.nagle.disable": true,
		"queue.buffering.max.messages": queuedRecords, "queue.buffering.max.kbytes": queuedBytes >> 10,
	}
	if job.Sync {
		config["linger.ms"] = 0
	}
	producer, err := kafka.NewProducer(&config)
	if err != nil {
		return nil, err
	}
	s := &confluentSender{job: job, producer: producer}
	go func() {
		for event := range producer.Events() {
			if message, ok := event.(*kafka.Message); ok {
				s.answer(1, message.TopicPartition.Error)
			}
		}
	}()
	return s, nil
}

func (s *confluentSender) send(_ context.Context, key string, e trial.Event) error {
	message := &kafka.Message{
		TopicPartition: kafka.TopicPartition{Topic: &s.job.Topic, Partition: kafka.PartitionAny},
		Key:            []byte(key), Value: s.job.Encode(e),
	}
	if s.job.Sync {
		delivery := make(chan kafka.Event, 1)
		if err := s.producer.Produce(message, delivery); err != nil {
			return err
		}
		return (<-delivery).(*kafka.Message).TopicPartition.Error
	}
	s.pending.Add(1)
	for {
		err := s.producer.Produce(message, nil)
		if err == nil {
			return nil
		}
		if refusal, ok := errors.AsType[kafka.Error](err); !ok || refusal.Code() != kafka.ErrQueueFull {
			s.pending.Done()
			return err
		}
		time.Sleep(time.Millisecond)
	}
}
