package postgres_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/postgres"
)

// Poolers such as PgBouncer need the modes that prepare nothing, and one of those puts arguments into the SQL.
func TestOddNamesAndBytesArriveUnchangedInEveryQueryMode(t *testing.T) {
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			r := newRig(t)
			pool := r.db.NewPool(func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode, c.MaxConns = mode, 1 })
			tables := postgres.Tables{Schema: `My "shop"; it's $1 -- \`, Prefix: "{outbox}.%s $$_"}
			r.must(postgres.Migrate(r.ctx, pool, tables))

			const odd = "'\"; \\x00 $1 \x00\xff"
			raw := keyweir.NewTopic(r.topic.Name(), keying.String[string]("thing"), func([]byte) string { return odd }).WithCodec(keyweir.Raw())
			traced := trace.ContextWithSpanContext(r.ctx, trace.NewSpanContext(trace.SpanContextConfig{TraceID: [16]byte{1}, SpanID: [8]byte{2}}))
			at := time.Now().Add(-time.Minute).Truncate(time.Millisecond)
			r.must(pgx.BeginFunc(r.ctx, pool, func(tx pgx.Tx) error {
				return errors.Join(
					postgres.Send(traced, tx, raw, []byte(odd), tables, postgres.WithTimestamp(at),
						postgres.WithHeader(odd, []byte(odd)), postgres.WithHeader("h", nil), postgres.WithHeader("h", []byte{})),
					postgres.Send(r.ctx, tx, raw, nil, tables),
					postgres.Delete(r.ctx, tx, raw, odd, tables))
			}))
			r.relay(pool, tables)
			count := `SELECT count(*) FROM ` + pgx.Identifier{tables.Schema, "{outbox}.%s $$_outbox"}.Sanitize()
			testkafka.Eventually(t, "an empty outbox", func() bool { return r.db.Int(count) == 0 })

			got := r.published(r.topic)
			if len(got) != 3 {
				t.Fatalf("got %d records, want 3", len(got))
			}
			headers := []keyweir.Header{
				{Key: odd, Value: []byte(odd)}, {Key: "h"}, {Key: "h", Value: []byte{}},
				{Key: "traceparent", Value: []byte("00-01000000000000000000000000000000-0200000000000000-00")},
			}
			if g := got[0]; string(g.Key) != odd || string(g.Value) != odd || !g.Timestamp.Equal(at) || !reflect.DeepEqual(g.Headers, headers) {
				t.Errorf("got %#v", g)
			}
			if empty := got[1]; empty.Value == nil || len(empty.Value)+len(empty.Headers) > 0 || !empty.Timestamp.After(at) {
				t.Errorf("the empty value became %#v", empty)
			}
			if tombstone := got[2]; tombstone.Value != nil || string(tombstone.Key) != odd {
				t.Errorf("the tombstone became %#v", tombstone)
			}
		})
	}
}

func TestRecordsGoWhereTheirTopicsPartitionerPutsThem(t *testing.T) {
	r := newRig(t)
	topics := []eventTopic{r.topic}
	for _, p := range []keying.Partitioner{keying.Librdkafka, keying.Sarama} {
		topics = append(topics, topicNamed(r.kafka.Topic(3)).WithPartitioner(p))
	}
	for i := range 30 {
		r.send(topics[i%3], event{Key: fmt.Sprint("k", i)})
	}
	r.relay(r.db.Pool)
	r.awaitBacklog(0)
	for _, topic := range topics {
		records := r.published(topic)
		for _, record := range records {
			if want := topic.Partitioner().Partition(record.Key, 3); int(record.Partition) != want || len(records) != 10 {
				t.Errorf("%v: %s, one of %d, is in partition %d, want %d", topic.Partitioner(), record.Key, len(records), record.Partition, want)
			}
		}
	}
}

func TestSendRefusesWhatCouldNeverBePublished(t *testing.T) {
	r := newRig(t)
	tx := r.begin(r.topic)
	large := event{Key: "a", Pad: strings.Repeat("x", 1_000_000)}
	if err := postgres.Send(r.ctx, tx, r.topic, large); !errors.Is(err, postgres.ErrTooLarge) {
		t.Errorf("got %v, want ErrTooLarge", err)
	}
	wantError(t, postgres.Send(r.ctx, tx, r.topic, event{}), "encoding failed")
	wantError(t, postgres.Send(r.ctx, tx, topicNamed("no spaces"), event{Key: "a"}), "no spaces")
	wantError(t, postgres.Delete(r.ctx, tx, keyweir.RawTopic("theirs"), "a"), "can only be read")
	wantError(t, postgres.Delete(r.ctx, tx, r.topic, "a", postgres.WithTimestamp(time.Unix(-1, 0))), "out of range")
	wantError(t, postgres.Delete(r.ctx, tx, r.topic, "a", postgres.WithMaxRecordBytes(0)), "WithMaxRecordBytes is 0")
	wantError(t, postgres.Delete(r.ctx, nil, r.topic, "a"), "nil")

	roomy := topicNamed(r.kafka.Topic(1, "max.message.bytes=3000000"))
	r.must(postgres.Send(r.ctx, tx, roomy, large, postgres.WithMaxRecordBytes(2_000_000)))
	r.must(tx.Commit(r.ctx))
	r.relay(r.db.Pool)
	r.awaitBacklog(0)
	r.expect(roomy, map[string]int{"a": 1})
}
