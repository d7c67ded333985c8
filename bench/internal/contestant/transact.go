package contestant

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// transactionLength is how often every contestant commits a transaction.
const transactionLength = 100 * time.Millisecond

// consumeTransactSession is franz-go's GroupTransactSession. A transaction covers
// whole polls, so with a sleeping handler each poll is a wave.
func consumeTransactSession(ctx context.Context, job *trial.Job, h *trial.Handler) error {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(job.Brokers...), kgo.ConsumeTopics(job.Topic), kgo.ConsumerGroup(job.Group),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.TransactionalID(job.Group), kgo.DefaultProduceTopic(job.Output),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(queuedRecords), kgo.MaxBufferedBytes(queuedBytes))
	if err != nil {
		return err
	}
	defer session.Close()

	// A stop lets the open transaction finish.
	finishing := context.WithoutCancel(ctx)
	var failure firstError
	promise := func(_ *kgo.Record, err error) { failure.note(err) }
	handle := func(r *kgo.Record) {
		h.Insist(r.Value)
		session.Produce(finishing, &kgo.Record{Key: r.Key, Value: r.Value}, promise)
	}
	handlePoll := func(fetches kgo.Fetches) { fetches.EachRecord(handle) }
	if job.Delay > 0 {
		pool := newPool(job.Concurrency, handle)
		defer pool.close()
		handlePoll = func(fetches kgo.Fetches) { pool.wave(fetches.Records()) }
	}

	for ctx.Err() == nil {
		if err := session.Begin(); err != nil {
			return err
		}
		open, cancel := context.WithTimeout(ctx, transactionLength)
		for open.Err() == nil {
			fetches := session.PollRecords(open, job.PollRecords)
			if err := fetches.Err(); !errors.Is(err, open.Err()) {
				failure.note(err)
			}
			handlePoll(fetches)
		}
		cancel()
		if err := errors.Join(session.Client().Flush(finishing), failure.get()); err != nil {
			return err
		}
		if _, err := session.End(finishing, kgo.TryCommit); err != nil {
			return err
		}
	}
	return nil
}
