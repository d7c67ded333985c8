package database

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/postgres"
)

const (
	inboxRecords = 10_000
	inboxKeys    = 1000
	connections  = 16
	insertEntry  = `INSERT INTO ledger (key, n) VALUES ($1, $2)`
)

var kafkaVersion = sarama.V3_6_0_0

type entry struct {
	Key string
	N   int
}

type entryMessage = consumer.Message[string, entry]

var entries = keyweir.NewTopic("entries", keying.String[string]("account"), func(e entry) string { return e.Key })

// BenchmarkInbox inserts a row for each record, once. sarama handles a partition's records one at a
// time, so it uses every connection only when there are as many partitions. Run it with -benchtime 3x.
func BenchmarkInbox(b *testing.B) {
	for _, partitions := range []int{3, connections} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			way := func(name string, run func(*inbox, context.Context) error) contestant {
				return contestant{name, func(r *rig) float64 { return newInbox(r, partitions).rate(run) }}
			}
			race(b, partitions, way("sarama", (*inbox).sarama), way("handle", (*inbox).handle), way("batch", (*inbox).handleBatch))
		})
	}
}

// inbox is a rig with records to handle, and a clock that runs from the first call to the last commit.
type inbox struct {
	*rig
	pool         *pgxpool.Pool
	began, ended atomic.Pointer[time.Time]
	done         atomic.Int64
}

func newInbox(r *rig, partitions int) *inbox {
	r.must(postgres.Migrate(r.Context(), r.db.Pool))
	r.db.Exec(`CREATE TABLE ledger (seq serial, key text, n integer);
		CREATE TABLE seen (topic text, partition integer, record_offset bigint, PRIMARY KEY (topic, partition, record_offset))`)
	records := make([]*kgo.Record, inboxRecords)
	for n := range records {
		key := "k" + strconv.Itoa(n%inboxKeys)
		records[n] = &kgo.Record{
			Topic: r.topic, Partition: int32(n % inboxKeys % partitions),
			Key: []byte(key), Value: fmt.Appendf(nil, `{"Key":%q,"N":%d}`, key, n),
		}
	}
	r.kafka.Produce(records...)
	return &inbox{rig: r, pool: r.db.NewPool(func(c *pgxpool.Config) { c.MaxConns = connections })}
}

func (in *inbox) rate(run func(*inbox, context.Context) error) float64 {
	defer in.pool.Close() // Idle connections of earlier turns would use up the server's.
	defer in.start(func(ctx context.Context) error { return run(in, ctx) })()
	in.await("the last record", func() bool { return in.ended.Load() != nil })
	rows, distinct := in.db.Int(`SELECT count(*) FROM ledger`), in.db.Int(`SELECT count(DISTINCT n) FROM ledger`)
	if rows != inboxRecords || distinct != inboxRecords {
		in.Fatalf("the ledger has %d rows for %d of %d records", rows, distinct, inboxRecords)
	}
	return inboxRecords / in.ended.Load().Sub(*in.began.Load()).Seconds()
}

// timed makes a call that commits some records.
func (in *inbox) timed(records int, call func() error) error {
	in.began.CompareAndSwap(nil, new(time.Now()))
	err := call()
	if err == nil && in.done.Add(int64(records)) == inboxRecords {
		in.ended.Store(new(time.Now()))
	}
	return err
}

func (in *inbox) handle(ctx context.Context) error {
	return in.consume(ctx, postgres.Handle(in.pool, entries.WithName(in.topic), func(ctx context.Context, tx pgx.Tx, m entryMessage) error {
		_, err := tx.Exec(ctx, insertEntry, m.Key, m.Value.N)
		return err
	}))
}

func (in *inbox) handleBatch(ctx context.Context) error {
	return in.consume(ctx, postgres.HandleBatch(in.pool, entries.WithName(in.topic), consumer.Batch{},
		func(ctx context.Context, tx pgx.Tx, messages []entryMessage) error {
			var batch pgx.Batch
			for _, m := range messages {
				batch.Queue(insertEntry, m.Key, m.Value.N)
			}
			return tx.SendBatch(ctx, &batch).Close()
		}))
}

func (in *inbox) consume(ctx context.Context, h consumer.Handler) error {
	cfg := consumer.Config{Cluster: in.kafka.Cluster, Group: testkafka.Name("group"), Concurrency: connections}
	cfg.Middleware = append(cfg.Middleware, func(ctx context.Context, all []consumer.Message[[]byte, []byte], next func(context.Context) error) error {
		return in.timed(len(all), func() error { return next(ctx) })
	})
	c, err := consumer.New(cfg, h)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func (in *inbox) sarama(ctx context.Context) error {
	config := sarama.NewConfig()
	config.Version = kafkaVersion
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(in.kafka.Brokers, testkafka.Name("group"), config)
	if err != nil {
		return err
	}
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{in.topic}, deduper{in})
	}
	return errors.Join(err, group.Close())
}

// deduper is a sarama handler that notes each record's place in the transaction of its insert.
type deduper struct{ *inbox }

func (deduper) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (deduper) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (d deduper) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		if err := d.timed(1, func() error { return d.insertOnce(session.Context(), m) }); err != nil {
			return err
		}
		session.MarkMessage(m, "")
	}
	return nil
}

func (d deduper) insertOnce(ctx context.Context, m *sarama.ConsumerMessage) error {
	var e entry
	if err := json.Unmarshal(m.Value, &e); err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
		seen, err := tx.Exec(ctx, `INSERT INTO seen VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, m.Topic, m.Partition, m.Offset)
		if err != nil || seen.RowsAffected() == 0 {
			return err
		}
		_, err = tx.Exec(ctx, insertEntry, e.Key, e.N)
		return err
	})
}
