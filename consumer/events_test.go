package consumer_test

import (
	"context"
	"testing"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/keyweirtest"
)

type (
	parcelEvent interface{ parcel() string }
	packed      struct{ ID string }
	shipped     struct {
		ID     string
		Weight int64
	}
)

func (e packed) parcel() string  { return e.ID }
func (e shipped) parcel() string { return e.ID }

var parcels = keyweir.NewTopic("parcels", keying.String[string]("parcel"), parcelEvent.parcel)

func TestEachEventTypeReachesItsOwnHandler(t *testing.T) {
	types := []keyweir.EventType{keyweir.Event[packed]("packed"), keyweir.Event[shipped]("shipped")}
	for name, by := range map[string]func(string, ...keyweir.EventType) keyweir.EventCodec[parcelEvent]{
		"header": keyweir.EventsByHeader[parcelEvent], "field": keyweir.EventsByField[parcelEvent],
	} {
		t.Run(name, func(t *testing.T) {
			var got any
			type marker struct{}
			onPacked := consumer.On(func(ctx context.Context, m consumer.Message[string, packed]) error {
				got = [3]any{m.Value, m.Attempt, ctx.Value(marker{})}
				return nil
			})
			onShipped := consumer.On(func(_ context.Context, m consumer.Message[string, shipped]) error { got = m.Value; return nil })
			topic := parcels.WithCodec(by("type", types...))
			handler, event := consumer.HandleEvents(topic, onPacked, onShipped), shipped{"p", 1<<60 + 1}
			if keyweirtest.Call(t, handler, keyweirtest.EventRecord(topic, event)); got != event {
				t.Errorf("got %v", got)
			}
			keyweirtest.Call(t, handler, keyweirtest.EventRecord(topic, &packed{"p"}),
				keyweirtest.WithAttempt(3), keyweirtest.WithContext(context.WithValue(t.Context(), marker{}, "set")))
			if got != [3]any{packed{"p"}, 3, "set"} {
				t.Errorf("got %v", got)
			}

			narrow, unknown := by("type", types[0]), keyweirtest.EventRecord(topic, event)
			skipping := consumer.HandleEvents(parcels.WithCodec(narrow.SkipUnknown()), onPacked)
			for want, result := range map[keyweirtest.Outcome]keyweirtest.Result{
				keyweirtest.Undecodable: keyweirtest.Call(t, consumer.HandleEvents(parcels.WithCodec(narrow), onPacked), unknown),
				keyweirtest.Skipped:     keyweirtest.Call(t, skipping, unknown),
				keyweirtest.Permanent:   keyweirtest.Call(t, handler, keyweirtest.Tombstone(topic, "p")),
				keyweirtest.Done: keyweirtest.Call(t, consumer.HandleEvents(topic, onPacked, onShipped,
					consumer.OnDelete(func(context.Context, consumer.Message[string, any]) error { return nil })), keyweirtest.Tombstone(topic, "p")),
			} {
				if result.Outcome != want {
					t.Errorf("got %+v, want %s", result, want)
				}
			}
			untyped := keyweirtest.Record{Topic: "parcels", Key: []byte("p"), Value: []byte(`{"ID":"p"}`)}
			if result := keyweirtest.Call(t, skipping, untyped); result.Outcome != keyweirtest.Undecodable {
				t.Errorf("a record with no type is %s", result.Outcome)
			}

			cfg := consumer.Config{Cluster: keyweir.Cluster{Brokers: []string{"127.0.0.1"}}, Group: "g"}
			for text, h := range map[string]consumer.Handler{
				"have no case":        consumer.HandleEvents(topic, onPacked),
				"same type":           consumer.HandleEvents(topic, onPacked, onPacked),
				"listed twice":        consumer.HandleEvents(parcels.WithCodec(by("type", types[0], types[0])), onPacked),
				"not a concrete type": consumer.HandleEvents(parcels.WithCodec(by("type", keyweir.Event[string]("text")))),
			} {
				_, err := consumer.New(cfg, h)
				wantErrorNaming(t, err, text)
			}
		})
	}
}
