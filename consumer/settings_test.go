package consumer_test

import (
	"context"
	"errors"
	"testing"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
)

func TestHandlerHasItsOwnRetryDeadLetterAndOrdering(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		own, plain, letters, j := w.Topic(1), w.Topic(1), w.Topic(1), w.journal()
		w.send(own, 0, "a", "a")
		w.send(plain, 0, "a", "a", "b")
		second := make(chan struct{})
		w.start(w.config(),
			raw(own, func(ctx context.Context, m message) error {
				if m.Offset == 1 {
					close(second)
					return nil
				}
				return errors.Join(wait(ctx, second), errors.New("no")) // the same key's next record runs beside it
			}).WithOrdering(consumer.Unordered).WithRetry(consumer.Retry{MaxAttempts: 2}).WithDeadLetter(consumer.DeadLetter{Topic: letters}),
			j.handle(plain, func(_ context.Context, m message) error {
				if m.Offset == 0 {
					return consumer.Permanent(errors.New("no"))
				}
				return nil
			}))
		if count, _ := keyweir.Headers(w.Read(letters, 1)[0].Headers).Get("__dlq.errors.delivery.count"); string(count) != "2" {
			t.Errorf("the letter came after %s attempts", count)
		}
		w.Log.Wait("cannot succeed", plain)
		j.exactlyOnce(1)

		_, err := consumer.New(w.config(), j.handle(own, nil).WithRetry(consumer.Retry{MaxAttempts: 2}))
		wantErrorNaming(t, err, "MaxAttempts needs DeadLetter")
		_, err = consumer.New(w.config(), j.handle(own, nil).WithDeadLetter(consumer.DeadLetter{Topic: plain}), j.handle(plain, nil))
		wantErrorNaming(t, err, "is also consumed")
	})
}

func TestMiddlewareSurroundsBatchesAndItsPanicIsAFailure(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, j, cfg := w.Topic(1), w.journal(), w.config()
		type keys struct{}
		cfg.Middleware = []consumer.Middleware{func(ctx context.Context, records []consumer.Message[[]byte, []byte], next func(context.Context) error) error {
			if records[0].Attempt == 1 {
				panic("once")
			}
			return next(context.WithValue(ctx, keys{}, len(records)))
		}}
		w.load(topic, 1, 3, 9)
		w.start(cfg, consumer.HandleBatch(keyweir.RawTopic(topic), consumer.Batch{}, func(ctx context.Context, batch []message) error {
			if ctx.Value(keys{}) != len(batch) || batch[0].Attempt == 1 {
				t.Errorf("the middleware saw %v of %d records, at attempt %d", ctx.Value(keys{}), len(batch), batch[0].Attempt)
			}
			j.note(batch...)
			return nil
		}))
		j.exactlyOnce(9)
	})
}
