package engine_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
)

// downFor returns a dependency that is unavailable from now until d has passed.
func downFor(d time.Duration) func() error {
	back := time.Now().Add(d)
	return func() error {
		if time.Now().Before(back) {
			return consumer.Unavailable(errRigCall)
		}
		return nil
	}
}

func TestTenMinutesOfOutageMakeNoDeadLetterAndWorkResumesInOrder(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		database := downFor(10 * time.Minute)
		r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.dropping()}, handle(rigTopic, func(_ context.Context, batch []rigMessage) error {
			if batch[0].Attempt != 1 {
				t.Errorf("Attempt is %d", batch[0].Attempt)
			}
			time.Sleep(time.Millisecond)
			return database()
		}))
		r.add(rigKeys(200, 1000)...)
		r.pass(5 * time.Minute)
		r.add(rigKeys(200, 1000)...)
		r.pass(5*time.Minute - time.Second)
		r.wantLowest(0)
		if n := len(r.ended()); n < 100 || n > 64+160 || !r.unavailable() {
			t.Errorf("%d calls in the outage (noticed: %t), want the first 64 and then one about every 5 s", n, r.unavailable())
		}
		r.pass(8 * time.Second)
		r.wantSucceeded(2000)
		r.wantDropped()
		r.wantLowest(2000)
		if text := r.logText(); r.unavailable() || strings.Count(text, "is unavailable") > 21 || strings.Count(text, "is back") != 1 {
			t.Errorf("still unavailable: %t; the log is:\n%s", r.unavailable(), text)
		}
	})
}

func TestCodecOutageMakesNoDeadLetter(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		registry := downFor(10 * time.Minute)
		r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.dropping()}, handle(rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
			if value == "new schema" {
				return registry()
			}
			return nil
		})), rigSucceed))
		r.add("a", "b", "a=new schema", "b", "a", "c")
		r.pass(10*time.Minute + 7*time.Second)
		r.wantSucceeded(6)
		r.wantDropped()
	})
}

func TestOutageOfOneHandlerLeavesTheOthersAlone(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{Concurrency: 1},
			handle(rigTopic, func(context.Context, []rigMessage) error { return consumer.Unavailable(errRigCall) }),
			handle(keyweir.RawTopic("other"), rigSucceed))
		r.add(rigKeys(10, 100)...)
		r.pass(time.Minute)
		r.addTo("other", rigKeys(10, 80)...)
		r.pass(100 * time.Millisecond)
		r.wantSucceeded(80)
	})
}

func TestRetryAfterOfAnOutageMakesTheWholeHandlerWait(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		api := downFor(time.Second)
		r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.dropping()},
			handle(rigTopic, func(context.Context, []rigMessage) error { return consumer.RetryAfter(time.Minute, api()) }))
		r.add("a")
		r.pass(time.Second)
		r.add("b", "c")
		r.pass(58 * time.Second)
		r.wantCalls([]int64{0})
		r.pass(2 * time.Second)
		r.wantSucceeded(3)
	})
}

func TestOutageThatOutlastsTheCallLimitSpendsNoAttempt(t *testing.T) {
	for name, report := range map[string]func(err error, size int) error{
		"whole batch": func(err error, _ int) error { return err },
		"each record": func(err error, size int) error {
			each := consumer.BatchErrors{}
			for i := range size {
				each[i] = err
			}
			return each
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				database := downFor(10 * time.Minute)
				r.start(engine.Config{CallTimeout: time.Second, DeadLetter: r.dropping()}, consumer.HandleBatch(rigTopic, consumer.Batch{}, r.batches(func(ctx context.Context, batch []rigMessage) error {
					if database() == nil {
						return nil
					}
					<-ctx.Done()
					return report(consumer.Unavailable(ctx.Err()), len(batch))
				})))
				r.add("a", "b", "a")
				r.pass(11 * time.Minute)
				r.wantDropped()
				r.wantSucceeded(3)
			})
		})
	}
}

func TestOutageEndsWithoutASuccessfulCall(t *testing.T) {
	t.Run("skipped records", func(t *testing.T) {
		eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
			registry := downFor(time.Minute)
			r.start(engine.Config{}, handle(rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
				if err := registry(); err != nil || value == "ours" {
					return err
				}
				return keyweir.ErrSkip
			})), rigSucceed))
			r.add(append(slices.Repeat([]string{"a"}, 1000), "a=ours")...)
			r.pass(time.Minute + 15*time.Second)
			r.wantLowest(1001)
		})
	})
	t.Run("a dead letter", func(t *testing.T) {
		eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
			database := downFor(time.Minute)
			r.start(engine.Config{DeadLetter: r.dropping()}, handle(rigTopic, func(context.Context, []rigMessage) error {
				if err := database(); err != nil {
					return err
				}
				return consumer.Permanent(errors.New("no such customer"))
			}))
			r.add("a")
			r.pass(2 * time.Minute)
			if r.wantDropped(0); r.unavailable() {
				t.Error("still unavailable, with nothing to probe with")
			}
		})
	})
	t.Run("a revoke", func(t *testing.T) {
		eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
			r.start(engine.Config{}, handle(rigTopic, func(context.Context, []rigMessage) error { return consumer.Unavailable(errRigCall) }))
			r.add("a")
			r.pass(time.Minute)
			r.parts[rigTopic.Name()].Close()
			if r.pass(time.Minute); r.unavailable() {
				t.Error("still unavailable, with nothing to probe with")
			}
		})
	})
}

func TestUnavailableWinsOverPermanentAndPermanentOverRetryAfter(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		database := downFor(time.Minute)
		r.start(engine.Config{DeadLetter: r.dropping()}, handle(rigTopic, func(context.Context, []rigMessage) error {
			if err := database(); err != nil {
				return consumer.Permanent(err)
			}
			return consumer.RetryAfter(time.Hour, consumer.Permanent(errRigCall))
		}))
		r.add("a")
		r.pass(59 * time.Second)
		r.wantDropped()
		r.pass(10 * time.Second)
		r.wantDropped(0)
	})
}
