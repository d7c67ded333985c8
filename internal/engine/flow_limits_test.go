package engine_test

import (
	"context"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
)

func TestRateLimitPacesCallsAndRetries(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{}, handle(rigTopic, func(_ context.Context, batch []rigMessage) error {
			if batch[0].Attempt == 1 {
				return errRigCall
			}
			return nil
		}).WithRateLimit(rate.NewLimiter(10, 5)))
		r.add(rigKeys(1000, 1000)...)
		r.pass(10*time.Second + 50*time.Millisecond)
		if n := len(r.ended()); n != 105 {
			t.Errorf("%d calls in 10 s, want the burst of 5 and 10 a second", n)
		}
		r.pass(4 * time.Minute)
		r.wantSucceeded(1000)
	})
}

func TestRecordsWaitForTokensWithoutAWorker(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, r *rig) {
		handle := r.singly(func(context.Context, rigMessage) error { return nil })
		r.start(engine.Config{Concurrency: 1},
			consumer.Handle(rigTopic, handle).WithRateLimit(rate.NewLimiter(rate.Every(time.Hour), 1)), consumer.Handle(keyweir.RawTopic("other"), handle))
		r.add("x", "y", "z")
		r.pass(time.Second)
		r.addTo("other", rigKeys(5, 50)...)
		r.pass(0)
		r.wantSucceeded(51)
	})
}

func TestLimiterCanBeSharedAndChangedWhileRunning(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		limiter, handle := rate.NewLimiter(1, 1), r.singly(func(context.Context, rigMessage) error { return nil })
		r.start(engine.Config{}, consumer.Handle(rigTopic, handle).WithRateLimit(limiter), consumer.Handle(keyweir.RawTopic("other"), handle).WithRateLimit(limiter))
		r.add(rigKeys(100, 100)...)
		r.addTo("other", rigKeys(100, 100)...)
		r.pass(39500 * time.Millisecond)
		calls := map[string]int{}
		for _, call := range r.ended() {
			calls[call.messages[0].Topic]++
		}
		if calls["orders"]+calls["other"] != 40 || min(calls["orders"], calls["other"]) < 5 {
			t.Errorf("the calls were %v, want 40 in all and a share for each topic", calls)
		}
		limiter.SetLimit(rate.Inf)
		if r.pass(time.Second); len(r.ended()) != 200 {
			t.Errorf("%d of 200 calls a second after the limit was lifted", len(r.ended()))
		}
	})
}

func TestLimiterTurnedDownToNothingStopsCalls(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		limiter := rate.NewLimiter(10, 1)
		r.start(engine.Config{}, consumer.Handle(rigTopic, r.singly(func(context.Context, rigMessage) error { return nil })).WithRateLimit(limiter))
		limiter.SetLimit(0)
		limiter.SetBurst(0)
		r.add("a")
		r.pass(time.Minute)
		r.wantCalls()
		defer func() {
			if value := recover(); value != nil {
				t.Errorf("a share-group member would crash: %v", value)
			}
		}()
		if n, _ := r.routes[rigTopic.Name()].Capacity(); n > 1 {
			t.Errorf("a share-group member would take %d records", n)
		}
		limiter.SetLimit(10)
		limiter.SetBurst(1)
		r.pass(time.Second)
		r.wantSucceeded(1)
	})
}

func TestTopicsTakeTurnsForWorkers(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		handle := r.singly(func(context.Context, rigMessage) error { time.Sleep(time.Second); return nil })
		r.start(engine.Config{Concurrency: 4}, consumer.Handle(rigTopic, handle), consumer.Handle(keyweir.RawTopic("other"), handle))
		r.add(rigKeys(100, 100)...)
		r.pass(time.Second / 2)
		r.addTo("other", rigKeys(10, 10)...)
		r.pass(6 * time.Second)
		if n := r.routes["other"].Status().Done; n != 10 {
			t.Errorf("%d of the quiet topic's 10 records are done, want half of the workers for it", n)
		}
		r.pass(time.Minute)
	})
}

func TestLoweredConcurrencyLetsRunningCallsFinish(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.start(engine.Config{Concurrency: 8}, consumer.Handle(rigTopic, r.singly(func(ctx context.Context, _ rigMessage) error {
			time.Sleep(time.Second)
			return ctx.Err()
		})))
		r.add(rigKeys(40, 40)...)
		r.pass(time.Second / 2)
		for _, step := range []struct{ limit, done int }{{2, 8}, {2, 10}, {28, 38}, {1, 40}} {
			r.SetConcurrency(step.limit)
			r.pass(time.Second)
			r.wantSucceeded(step.done)
		}
	})
}

func TestPauseHoldsRetriesProbesAndFormingBatches(t *testing.T) {
	for name, err := range map[string]error{"retry": errRigCall, "probe": consumer.Unavailable(errRigCall)} {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
				r.start(engine.Config{Retry: engine.Retry{InitialWait: time.Second}}, handle(rigTopic, firstBatchFails(err)))
				r.add("a")
				r.pass(100 * time.Millisecond)
				r.add("b")
				r.pass(0)
				r.routes[rigTopic.Name()].SetPaused(true)
				before := len(r.ended())
				if r.pass(time.Hour); len(r.ended()) != before {
					t.Error("a call started during the pause")
				}
				r.routes[rigTopic.Name()].SetPaused(false)
				r.pass(time.Second)
				r.wantSucceeded(2)
			})
		})
	}
}
