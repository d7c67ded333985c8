package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/avrosr"
	"github.com/keyweir/keyweir/codec/registry"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
)

type decodedOrder struct {
	ID    int `avro:"id"`
	Total int `avro:"total"`
}

func decodedOrders(name string) keyweir.Topic[int, decodedOrder] {
	return keyweir.NewTopic(name, keying.Decimal[int]("order"), func(o decodedOrder) int { return o.ID })
}

// decodedInbox keeps the messages that handlers were given.
type decodedInbox[K, V any] struct {
	w        *world
	mu       sync.Mutex // guards messages
	messages []consumer.Message[K, V]
}

func (in *decodedInbox[K, V]) take(_ context.Context, batch []consumer.Message[K, V]) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.messages = append(in.messages, batch...)
	return nil
}

func (in *decodedInbox[K, V]) handler(topic keyweir.Topic[K, V], batches bool) consumer.Handler {
	if batches {
		return consumer.HandleBatch(topic, consumer.Batch{}, in.take)
	}
	return consumer.Handle(topic, func(ctx context.Context, m consumer.Message[K, V]) error {
		return in.take(ctx, []consumer.Message[K, V]{m})
	})
}

// want compares the messages, as "key=value" or "key deleted", in the order in
// which they came, or in a share group in log order.
func (in *decodedInbox[K, V]) want(want ...string) {
	in.w.t.Helper()
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.w.mode == shared {
		slices.SortFunc(in.messages, func(a, b consumer.Message[K, V]) int { return int(a.Offset - b.Offset) })
	}
	var got []string
	for _, m := range in.messages {
		if m.Tombstone {
			got = append(got, fmt.Sprint(m.Key, " deleted"))
		} else {
			got = append(got, fmt.Sprintf("%v=%v", m.Key, m.Value))
		}
	}
	if !slices.Equal(got, want) {
		in.w.t.Errorf("the handler got %q, want %q", got, want)
	}
}

// singlyAndInBatches runs test over both kinds of group and both kinds of handler.
func singlyAndInBatches(t *testing.T, test func(t *testing.T, w *world, batches bool)) {
	t.Parallel()
	for name, batches := range map[string]bool{"single": false, "batch": true} {
		t.Run(name, func(t *testing.T) {
			over(t, bothKinds, func(t *testing.T, w *world) { test(t, w, batches) })
		})
	}
}

func TestUndecodableRecordsBetweenGoodOnesBecomeDeadLetters(t *testing.T) {
	singlyAndInBatches(t, func(t *testing.T, w *world, batches bool) {
		orders, dlq, in := decodedOrders(w.Topic(1)), w.Topic(1), decodedInbox[int, decodedOrder]{w: w}
		w.sendPairs(orders.Name(), `7={"ID":7,"Total":1}`, "7={\xff", `seven={"ID":7}`, "7=", `7={"ID":7,"Total":2}`)
		w.start(w.buryingIn(dlq), in.handler(orders, batches)).throughWith(5)
		in.want("7={7 1}", "7={7 2}")
		want := map[string]string{"7={\xff": "decode the value", `seven={"ID":7}`: "decode the key", "7=": "decode the value"}
		for _, r := range w.Read(dlq, w.Count(dlq)) {
			pair := fmt.Sprintf("%s=%s", r.Key, r.Value)
			if why, ok := want[pair]; !ok || !strings.Contains(letterHeader(r, "message"), why) || letterHeader(r, "delivery.count") != "1" {
				t.Errorf("%q is a dead letter with headers %q", pair, r.Headers)
			}
			delete(want, pair)
		}
		if len(want) > 0 {
			t.Errorf("no dead letters for %q", want)
		}
	})
}

func TestUndecodableRecordReachesDropAsSuch(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		orders, in := decodedOrders(w.Topic(1)), decodedInbox[int, decodedOrder]{w: w}
		w.sendPairs(orders.Name(), "7=<order/>")
		dropped, cfg := make(chan consumer.Failure, 1), w.config()
		cfg.DeadLetter.Drop = func(_ context.Context, f consumer.Failure) error {
			dropped <- f
			return nil
		}
		w.start(cfg, in.handler(orders, false))
		if f := await(t, "Drop", dropped); !errors.Is(f.Err, consumer.ErrUndecodable) || !errors.Is(f.Err, consumer.ErrPermanent) || string(f.Value) != "<order/>" {
			t.Errorf("Drop got %+v", f)
		}
	})
}

func TestTombstoneArrivesInOrderAndDiffersFromEmpty(t *testing.T) {
	singlyAndInBatches(t, func(_ *testing.T, w *world, batches bool) {
		topic, in := w.Topic(1), decodedInbox[string, []byte]{w: w}
		for _, value := range [][]byte{{1}, nil, {}, {2}} {
			w.Produce(&kgo.Record{Topic: topic, Key: []byte("k"), Value: value})
		}
		w.start(w.config(), in.handler(keyweir.RawTopic(topic), batches)).throughWith(4)
		in.want("k=[1]", "k deleted", "k=[]", "k=[2]")
	})
}

// ordersOnly skips what is not a JSON object.
type ordersOnly struct{ keyweir.Codec[decodedOrder] }

func (c ordersOnly) Decode(ctx context.Context, data []byte, h keyweir.Headers) (decodedOrder, error) {
	if !bytes.HasPrefix(data, []byte("{")) {
		return decodedOrder{}, fmt.Errorf("another type: %w", keyweir.ErrSkip)
	}
	return c.Codec.Decode(ctx, data, h)
}

func TestSkippedRecordsAreDoneWhateverTheirKey(t *testing.T) {
	singlyAndInBatches(t, func(t *testing.T, w *world, batches bool) {
		orders, in := decodedOrders(w.Topic(1)).WithCodec(ordersOnly{keyweir.JSON[decodedOrder]()}), decodedInbox[int, decodedOrder]{w: w}
		w.sendPairs(orders.Name(), "7=invoice", `7={"ID":7}`, "seven=invoice", "7=invoice")
		w.Produce(&kgo.Record{Topic: orders.Name(), Key: []byte("7")}) // which the codec must not be asked about
		m := w.start(w.config(), in.handler(orders, batches))
		if s := m.throughWith(5); s.Retries != 0 {
			t.Errorf("%d retries", s.Retries)
		}
		m.stop()
		in.want("7={7 0}", "7 deleted")
		if w.mode != shared {
			w.awaitCommit(orders.Name(), 0, 5)
		}
	})
}

func TestSchemaRegistryOutageMakesNoDeadLetter(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		server := srfake.New()
		t.Cleanup(server.Close)
		client, err := sr.NewClient(sr.URLs(server.URL()))
		if err != nil {
			t.Fatal(err)
		}
		newCodec := func() keyweir.Codec[decodedOrder] {
			codec, err := avrosr.New[decodedOrder](registry.Config{Client: client, Subject: "orders-value", Register: true},
				`{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},{"name":"total","type":"long"}]}`)
			if err != nil {
				t.Fatal(err)
			}
			return codec
		}
		orders, dlq, in := decodedOrders(w.Topic(1)).WithCodec(newCodec()), w.Topic(1), decodedInbox[int, decodedOrder]{w: w}
		writer := newCodec()
		for total := range 3 {
			value, _, err := writer.Encode(t.Context(), decodedOrder{7, total}, nil)
			if err != nil {
				t.Fatal(err)
			}
			w.sendPairs(orders.Name(), "7="+string(value))
		}
		w.sendPairs(orders.Name(), "7=not Avro")
		var back atomic.Bool
		server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			if back.Load() {
				return false
			}
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		})
		cfg := w.buryingIn(dlq)
		cfg.Retry.MaxAttempts = 1
		m := w.start(cfg, in.handler(orders, w.mode == shared))
		w.Log.Wait("dependency is unavailable")
		back.Store(true)
		m.throughWith(4)
		in.want("7={7 0}", "7={7 1}", "7={7 2}")
		if letter := w.Read(dlq, 1)[0]; string(letter.Value) != "not Avro" || w.Count(dlq) != 1 {
			t.Errorf("%d letters, the first with value %q", w.Count(dlq), letter.Value)
		}
	})
}

func TestTopicsOfDifferentTypesShareAConsumer(t *testing.T) {
	over(t, bothKinds, func(_ *testing.T, w *world) {
		orders, orderInbox := decodedOrders(w.Topic(1)), decodedInbox[int, decodedOrder]{w: w}
		tags, tagInbox := keyweir.ExternalTopic[[]string](w.Topic(1), keying.String[string]("user")), decodedInbox[string, []string]{w: w}
		w.sendPairs(orders.Name(), `7={"ID":7,"Total":1}`)
		w.sendPairs(tags.Name(), `7=["new"]`, `7=["new","paid"]`)
		m := w.start(w.config(), orderInbox.handler(orders, false), tagInbox.handler(tags, true))
		m.awaitTopic(orders.Name(), "be finished", func(s consumer.TopicStatus) bool { return s.Finished == 1 })
		m.awaitTopic(tags.Name(), "be finished", func(s consumer.TopicStatus) bool { return s.Finished == 2 })
		orderInbox.want("7={7 1}")
		tagInbox.want("7=[new]", "7=[new paid]")
	})
}
