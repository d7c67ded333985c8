package contestant

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

func saramaConfig(job *trial.Job) *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V3_6_0_0
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	switch job.Kind {
	case trial.Drain:
		config.ChannelBufferSize = 4096
	case trial.Handover:
		config.ChannelBufferSize = 8 // a revoked partition's buffer is handled before it moves
	}
	if job.Heartbeat > 0 {
		config.Consumer.Group.Heartbeat.Interval = job.Heartbeat
	}
	return config
}

// consumeSarama follows sarama's consumergroup example: a goroutine for each
// partition, which marks each record once it is handled.
func consumeSarama(ctx context.Context, job *trial.Job, h *trial.Handler) (err error) {
	config := saramaConfig(job)
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
	group, err := sarama.NewConsumerGroup(job.Brokers, job.Group, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, group.Close()) }()
	for ctx.Err() == nil && err == nil {
		err = group.Consume(ctx, []string{job.Topic}, saramaHandler{h})
	}
	return unlessStopped(ctx, err)
}

type saramaHandler struct{ *trial.Handler }

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	// Cheaper than the example's select, and the channel closes with the session.
	ctx := session.Context()
	for message := range claim.Messages() {
		if ctx.Err() != nil {
			break
		}
		h.Insist(message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}

// unanswered counts asynchronous sends for a client that has no flush.
type unanswered struct {
	pending sync.WaitGroup
	failure firstError
}

func (u *unanswered) answer(n int, err error) {
	u.failure.note(err)
	u.pending.Add(-n)
}

func (u *unanswered) flush(context.Context) error {
	u.pending.Wait()
	return u.failure.get()
}

type saramaSender struct {
	unanswered
	job   *trial.Job
	sync  sarama.SyncProducer
	async sarama.AsyncProducer
}

func newSaramaSender(job *trial.Job) (_ sender, err error) {
	config := saramaConfig(job)
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Idempotent = true
	config.Net.MaxOpenRequests = 1 // sarama's condition for idempotence
	config.Producer.Return.Successes = true
	config.Producer.MaxMessageBytes = 1_000_000
	s := &saramaSender{job: job}
	if job.Sync {
		s.sync, err = sarama.NewSyncProducer(job.Brokers, config)
		return s, err
	}
	config.ChannelBufferSize = 4096
	config.Producer.Flush.Frequency = 10 * time.Millisecond
	config.Producer.Flush.Bytes = 1 << 20
	if s.async, err = sarama.NewAsyncProducer(job.Brokers, config); err != nil {
		return nil, err
	}
	go func() {
		for range s.async.Successes() {
			s.answer(1, nil)
		}
	}()
	go func() {
		for err := range s.async.Errors() {
			s.answer(1, err)
		}
	}()
	return s, nil
}

func (s *saramaSender) send(_ context.Context, key string, e trial.Event) error {
	message := &sarama.ProducerMessage{Topic: s.job.Topic, Key: sarama.StringEncoder(key), Value: sarama.ByteEncoder(s.job.Encode(e))}
	if s.job.Sync {
		_, _, err := s.sync.SendMessage(message)
		return err
	}
	s.pending.Add(1)
	s.async.Input() <- message
	return nil
}
