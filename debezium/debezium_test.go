package debezium_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/debezium"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

type (
	OrderKey struct{ ID int64 }
	Order    struct {
		ID       int64
		Customer string
	}
	LineKey struct {
		Order int64 `json:"order_id"`
		Line  int
	}
	Line struct{ Item string }
)

// captured returns the records of one table from a file in testdata.
func captured(t *testing.T, file, table string) (records []*kgo.Record) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + file + ".jsonl")
	if err != nil {
		t.Fatal(err)
	}
	bytesOf := func(text *string) []byte {
		if text == nil {
			return nil
		}
		return []byte(*text)
	}
	for line := range strings.Lines(string(data)) {
		var r struct {
			Topic      string
			Key, Value *string
		}
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		if r.Topic == "shop.public."+table {
			records = append(records, &kgo.Record{Key: bytesOf(r.Key), Value: bytesOf(r.Value)})
		}
	}
	if len(records) == 0 {
		t.Fatalf("%s has no records of %s", file, table)
	}
	return records
}

// consume passes records through a broker and a consumer, and describes the messages in the order of their offsets.
func consume[K, V any](t *testing.T, records []*kgo.Record, describe func(V) string) []string {
	t.Helper()
	kafka := testkafka.New(t)
	topic := keyweir.ExternalTopic[V](kafka.Topic(1), keying.JSON[K]("row"))
	for _, r := range records {
		r.Topic = topic.Name()
	}
	kafka.Produce(records...)

	messages := make(chan consumer.Message[K, V], len(records))
	c, err := consumer.New(consumer.Config{Cluster: kafka.Cluster, Group: testkafka.Name("group")},
		consumer.Handle(topic, func(_ context.Context, m consumer.Message[K, V]) error {
			messages <- m
			return nil
		}))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(testkafka.Context(t))
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx) }()
	defer func() {
		stop()
		if err := <-done; err != nil {
			t.Error(err)
		}
	}()

	got := make([]string, len(records))
	for range records {
		select {
		case m := <-messages:
			switch {
			case m.Tombstone:
				got[m.Offset] = fmt.Sprint(m.Key, " tombstone")
			case m.NoKey:
				got[m.Offset] = "no key " + describe(m.Value)
			default:
				got[m.Offset] = fmt.Sprint(m.Key, " ", describe(m.Value))
			}
		case <-ctx.Done():
			t.Fatalf("the handler got only %q", got)
		}
	}
	return got
}

func describeChange[Row any](c debezium.Change[Row]) string {
	return fmt.Sprintf("%s %s.%s.%s %v %v", c.Op, c.Source.Database, c.Source.Schema, c.Source.Table, c.Before, c.After)
}

func equal(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestAConsumerReadsEveryChangeWithOrWithoutTheEnvelope(t *testing.T) {
	for _, file := range []string{"envelope", "plain"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			equal(t, consume[OrderKey](t, captured(t, file, "orders"), describeChange[Order]),
				"{41} r shop.public.orders <nil> &{41 Ann}",
				"{42} c shop.public.orders <nil> &{42 Bo}",
				"{42} u shop.public.orders <nil> &{42 Bö}",
				"{42} d shop.public.orders &{42 } <nil>",
				"{42} tombstone",
				"no key t shop.public.orders <nil> <nil>")
			equal(t, consume[LineKey](t, captured(t, file, "lines"), describeChange[Line]),
				"{42 1} c shop.public.lines <nil> &{tea}",
				"{42 1} u shop.public.lines &{tea} &{coffee}",
				"{42 1} d shop.public.lines &{coffee} <nil>",
				"{42 1} tombstone")
			equal(t, consume[OrderKey](t, captured(t, "flat-"+file, "orders"), func(o *Order) string { return fmt.Sprint(o) }),
				"{41} &{41 Ann}", "{42} &{42 Bo}", "{42} &{42 Bö}", "{42} <nil>")
		})
	}
}

func TestAWrongDeclarationIsAnErrorAndNeverAZeroRowOrAnotherID(t *testing.T) {
	refused := func(err error, advice string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("got %v, want an error with %q", err, advice)
		}
	}
	for _, file := range []string{"envelope", "plain"} {
		for _, r := range captured(t, file, "orders") {
			if r.Value != nil {
				_, err := keyweir.JSON[Order]().Decode(t.Context(), r.Value, nil)
				refused(err, "read it as debezium.Change[debezium_test.Order]")
			}
		}
		flat := captured(t, "flat-"+file, "orders")
		for _, r := range flat {
			_, err := keyweir.JSON[debezium.Change[Order]]().Decode(t.Context(), r.Value, nil)
			refused(err, "not a Debezium change event")
		}
		_, err := keyweir.JSON[Order]().Decode(t.Context(), flat[len(flat)-1].Value, nil)
		refused(err, "read it as *debezium_test.Order")

		_, err = keying.JSON[struct{ Line int }]("line").Decode(captured(t, file, "lines")[0].Key)
		refused(err, "a field that the ID's type lacks")
	}
}
