package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/outgoing"
	"github.com/keyweir/keyweir/keying"
)

// MaxRecordBytes is the most that a record's key, value and headers may have.
const MaxRecordBytes = 32 << 20

// producer is a transactional client. It must be closed after any error, since franz-go would
// recover by starting afresh, and another relay may have published in between.
type producer struct {
	*kgo.Client
	name   string          // the transactional ID, and the topic of the receipts
	topics map[string]bool // those known to exist
	lost   client.LostRequests
}

// partitionerKey finds a row's keying.Partitioner in its record's context.
type partitionerKey struct{}

// newProducer fences earlier producers of the outbox. All their receipts are below the offset that it returns.
func newProducer(ctx context.Context, cluster keyweir.Cluster, outboxID string) (_ *producer, end int64, err error) {
	p := &producer{name: client.OwnTopicPrefix + "outbox." + outboxID, topics: map[string]bool{}}
	p.Client, err = client.New(cluster, nil,
		kgo.TransactionalID(p.name),
		kgo.TransactionTimeout(stepTimeout),
		kgo.ConcurrentTransactionsBackoff(2*time.Millisecond), // The default of 20 ms would be most of a small transaction.
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordDeliveryTimeout(stepTimeout/3),
		kgo.ProducerBatchMaxBytes(2*MaxRecordBytes), // flushLimits keeps batches small
		kgo.ManualFlushing(),
		kgo.WithHooks(&p.lost),
		kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int { return place })),
	)
	if err != nil {
		return nil, 0, err
	}
	starting, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err = ensureReceiptTopic(starting, p.Client, p.name); err == nil {
		if _, _, err = p.ProducerID(starting); err != nil {
			err = fmt.Errorf("starting transactions with the transactional ID %q: %w", p.name, err)
		}
	}
	if err == nil {
		end, _, err = p.commit(starting, nil, nil, &kgo.Record{Key: []byte(startKey), Value: []byte{receiptVersion}})
	}
	if err != nil {
		p.Close()
		return nil, 0, err
	}
	return p, end, nil
}

func place(r *kgo.Record, partitions int) int {
	if partitioner, isRow := r.Context.Value(partitionerKey{}).(keying.Partitioner); isRow {
		return partitioner.Partition(r.Key, partitions)
	}
	return 0
}

// lookUp finds out at once if a topic is missing, which a send would take seconds to.
func (p *producer) lookUp(ctx context.Context, topic string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, err := client.Look(ctx, p.Client, topic)
	p.topics[topic] = err == nil
	return err
}

// refusal is Kafka's answer to a row, if it blames the row's batch or topic.
type refusal struct {
	row *row
	err error
}

// commit publishes rows and note in one transaction, and returns the offset of note among the receipts.
// After refusals nothing is published. After an error, only the receipts tell.
func (p *producer) commit(ctx context.Context, rows []*row, limits flushLimits, note *kgo.Record) (offset int64, _ []refusal, _ error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := p.BeginTransaction(); err != nil {
		return 0, nil, fmt.Errorf("beginning a Kafka transaction: %w", err)
	}
	// franz-go calls promises one at a time. Flush does not wait for that of a record that it never buffered.
	var promises sync.WaitGroup
	var refused []refusal
	var failed error
	flush := func() ([]refusal, error) {
		if err := p.Flush(ctx); err != nil {
			return nil, fmt.Errorf("waiting for Kafka to confirm records: %w", err)
		}
		promises.Wait()
		return refused, failed
	}

	buffered := map[string]int{}
	var placed context.Context
	for i, r := range rows {
		topic, size := r.record.Topic, outgoing.Size(&r.record)+recordOverhead*(1+len(r.record.Headers))
		if buffered[topic] > 0 && buffered[topic]+size > limits.of(topic) {
			if refused, err := flush(); err != nil {
				return 0, refused, err
			}
			clear(buffered)
		}
		buffered[topic] += size
		if i == 0 || r.partitioner != rows[i-1].partitioner {
			placed = context.WithValue(ctx, partitionerKey{}, r.partitioner)
		}
		record := r.record // a copy, since franz-go changes it and the row may be tried again
		promises.Add(1)
		p.Produce(placed, &record, func(_ *kgo.Record, err error) {
			defer promises.Done()
			if err == nil {
				return
			}
			err = client.TopicError(topic, err)
			if isRecordFault(err) || isTopicFault(err) {
				refused = append(refused, refusal{r, err})
			}
			failed = cmp.Or(failed, err)
		})
	}
	note.Topic = p.name
	promises.Add(1)
	p.Produce(ctx, note, func(_ *kgo.Record, err error) {
		defer promises.Done()
		if err != nil {
			failed = cmp.Or(failed, client.TopicError(p.name, err))
		}
	})
	if refused, err := flush(); err != nil {
		return 0, refused, err
	}
	if err := p.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return 0, nil, fmt.Errorf("committing a Kafka transaction: %w", err)
	}
	if p.lost.Any() {
		return 0, nil, errors.New("a request to commit a Kafka transaction got no answer, and could still arrive")
	}
	return note.Offset, nil, nil
}

// recordOverhead is more than Kafka adds to a record or to a header.
const recordOverhead = 24

// flushLimits says how many bytes of each topic are sent at a time, which bounds its Kafka batches.
// It is learnt from refusals, since reading a topic's max.message.bytes needs a right of its own.
type flushLimits map[string]flushLimit

type flushLimit struct {
	bytes int
	until time.Time // The cause may have been one large record, so a limit does not last.
}

func (l flushLimits) of(topic string) int {
	if limit, lowered := l[topic]; lowered && time.Now().Before(limit.until) {
		return limit.bytes
	}
	return 1_000_000
}

func (l flushLimits) lower(topic string) {
	l[topic] = flushLimit{max(l.of(topic)/2, 8<<10), time.Now().Add(5 * time.Minute)}
}
