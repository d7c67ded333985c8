package keyweirtest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keyweirtest"
)

func TestCallShowsOutputsOnlyOfACallThatSucceeds(t *testing.T) {
	paid, audit := Orders.WithName("paid"), Orders.WithName("audit")
	for want, result := range map[keyweirtest.Outcome]error{
		keyweirtest.Done: nil, keyweirtest.Retry: errBoom, keyweirtest.Deferred: consumer.Defer(time.Hour),
	} {
		one := func(ctx context.Context, m message) error {
			if err := errors.Join(consumer.Emit(ctx, paid, m.Value, consumer.WithHeader("by", []byte("card"))),
				consumer.Emit(ctx, audit, m.Value), consumer.EmitDelete(ctx, paid, m.Key)); err != nil {
				return err
			}
			return result
		}
		batch := func(ctx context.Context, batch []message) error { return one(consumer.For(ctx, batch[0]), batch[0]) }
		for _, handler := range []consumer.Handler{consumer.Handle(Orders, one), consumer.HandleBatch(Orders, consumer.Batch{}, batch)} {
			order := Order{"o-1", 250}
			got := keyweirtest.Call(t, handler, keyweirtest.RecordOf(Orders, order))
			outputs := keyweirtest.Emitted(t, got, paid)
			switch {
			case got.Outcome != want, want == keyweirtest.Deferred && (got.Wait != time.Hour || got.Err != nil):
				t.Errorf("got %+v, want %s", got, want)
			case want != keyweirtest.Done:
				if len(outputs) > 0 {
					t.Errorf("%s: the outputs are %+v", want, outputs)
				}
			case len(outputs) != 2 || outputs[0].Value != order || len(outputs[0].Headers) != 1 || !outputs[1].Tombstone || outputs[1].Key != "o-1":
				t.Errorf("the outputs are %+v", outputs)
			}
		}
	}
}
