package database

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/keyweir/keyweir/postgres"
)

// Each backlog is what its contestant drains in a few seconds.
const (
	forwarderRows = 10_000
	relayRows     = 300_000
	outboxKeys    = 10_000
)

// BenchmarkOutbox times a backlog from the publisher's start until the database has
// it as published. Run it with -benchtime 3x.
func BenchmarkOutbox(b *testing.B) {
	race(b, 3,
		contestant{"watermill", func(r *rig) float64 { return r.forward(forwarderRows) }},
		contestant{"relay-same-rows", func(r *rig) float64 { return r.relay(forwarderRows) }},
		contestant{"relay", func(r *rig) float64 { return r.relay(relayRows) }},
	)
}

// backlog returns keys, and values of 200 random hexadecimal digits.
func backlog(rows int) (keys, values [][]byte) {
	random := make([]byte, 100)
	for n := range rows {
		_, _ = rand.Read(random) // It never fails.
		keys = append(keys, []byte("k"+strconv.Itoa(n%outboxKeys)))
		values = append(values, hex.AppendEncode(nil, random))
	}
	return keys, values
}

func (r *rig) relay(rows int) float64 {
	r.must(postgres.Migrate(r.Context(), r.db.Pool))
	keys, values := backlog(rows)
	r.db.Exec(`INSERT INTO keyweir_outbox (topic, key, value, size)
		SELECT $1, key, value, length(key) + length(value) FROM unnest($2::bytea[], $3::bytea[]) AS backlog (key, value)`,
		r.topic, keys, values)
	r.db.Exec(`ANALYZE keyweir_outbox`)

	began := time.Now()
	defer r.start(func(ctx context.Context) error { return postgres.Relay(ctx, r.db.Pool, r.kafka.Cluster) })()
	return r.drained(began, rows, `SELECT 1 - count(*) FROM keyweir_outbox WHERE seq = $1`)
}

// forward has Watermill read large batches with no pause or deadline, and wait only for the leader.
func (r *rig) forward(rows int) float64 {
	const outbox = "outbox"
	db, logger := wsql.BeginnerFromPgx(r.db.Pool), watermill.NopLogger{}
	schema := wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000, GeneratePayloadType: func(string) string { return "BYTEA" }}
	subscriber, err := wsql.NewSubscriber(db, wsql.SubscriberConfig{
		SchemaAdapter:  schema,
		OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{},
		PollInterval:   10 * time.Millisecond,
		AckDeadline:    new(time.Duration),
	}, logger)
	r.must(err)
	r.must(subscriber.SubscribeInitialize(outbox))

	inserter, err := wsql.NewPublisher(db, wsql.PublisherConfig{SchemaAdapter: schema}, logger)
	r.must(err)
	keys, values := backlog(rows)
	messages := make([]*message.Message, rows)
	for n := range messages {
		messages[n] = message.NewMessage(watermill.NewUUID(), values[n])
		messages[n].Metadata.Set("key", string(keys[n]))
	}
	r.must(forwarder.NewPublisher(inserter, forwarder.PublisherConfig{ForwarderTopic: outbox}).Publish(r.topic, messages...))
	r.db.Exec(`ANALYZE watermill_outbox`)

	began := time.Now()
	config := wkafka.DefaultSaramaSyncPublisherConfig()
	config.Version = kafkaVersion
	publisher, err := wkafka.NewPublisher(wkafka.PublisherConfig{
		Brokers:               r.kafka.Brokers,
		OverwriteSaramaConfig: config,
		Marshaler: wkafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) {
			return m.Metadata.Get("key"), nil
		}),
	}, logger)
	r.must(err)
	defer func() { r.must(publisher.Close()) }()
	f, err := forwarder.NewForwarder(subscriber, publisher, logger, forwarder.Config{ForwarderTopic: outbox})
	r.must(err)
	defer r.start(f.Run)()
	return r.drained(began, rows, `SELECT count(*) FROM watermill_offsets_outbox WHERE offset_acked = $1`)
}

// drained returns the rate, once a query says with a 1 that the last row is published.
func (r *rig) drained(began time.Time, rows int, query string) float64 {
	r.await("an empty outbox", func() bool { return r.db.Int(query, rows) == 1 })
	took := time.Since(began)
	if got := r.kafka.Count(r.topic); got < rows { // Transactions' markers take offsets too.
		r.Fatalf("the topic has %d offsets for %d rows", got, rows)
	}
	return float64(rows) / took.Seconds()
}
