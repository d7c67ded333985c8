package engine_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
)

func TestDeadLettersThatTimeOutDoNotHoldAWorkerOneAfterAnother(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		var back atomic.Bool
		timingOut := engine.DeadLetter{Drop: func(ctx context.Context, _ engine.Letter) error {
			if back.Load() {
				return nil
			}
			select {
			case <-time.After(10 * time.Second):
			case <-ctx.Done():
			}
			return errRigCall
		}}
		each := consumer.BatchErrors{}
		for i := range 99 {
			each[i] = consumer.Permanent(errRigCall)
		}
		r.start(engine.Config{DeadLetter: timingOut}, consumer.HandleBatch(rigTopic, consumer.Batch{}, firstBatchFails(each)))
		r.add(rigKeys(100, 100)...)
		r.pass(time.Second)
		r.wantDone(1)
		r.pass(10 * time.Minute)
		if stuck := r.Status(time.Minute).Stuck; len(stuck) > 0 {
			t.Errorf("calls count as stuck: %v", stuck)
		}
		back.Store(true)
		r.pass(time.Minute)
		r.wantLowest(100)
	})
}

// pickyTopic cannot decode the value "bad", and skips "skip".
var pickyTopic = rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
	return map[string]error{"bad": errRigCall, "skip": keyweir.ErrSkip}[value]
}))

// refuseByValue fails a "refused" record by itself, and a "poison" one's whole batch.
func refuseByValue(_ context.Context, batch []rigMessage) error {
	each := consumer.BatchErrors{}
	for i, m := range batch {
		switch string(m.Value) {
		case "refused":
			each[i] = consumer.Permanent(errRigCall)
		case "poison":
			return consumer.Permanent(errRigCall)
		}
	}
	return each
}

// droppingAfter is dropping, with each record taking d.
func (r *rig) droppingAfter(d time.Duration) engine.DeadLetter {
	return engine.DeadLetter{Drop: func(ctx context.Context, f engine.Letter) error {
		select {
		case <-time.After(d):
			return r.dropping().Drop(ctx, f)
		case <-ctx.Done():
			return ctx.Err()
		}
	}}
}

func TestSlowDeadLetterHoldsOnlyItsKey(t *testing.T) {
	for _, value := range []string{"bad", "refused", "poison"} {
		t.Run(value, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				r.start(engine.Config{DeadLetter: r.droppingAfter(time.Minute)}, consumer.HandleBatch(pickyTopic, consumer.Batch{}, refuseByValue))
				r.add("a", "b="+value, "c", "b")
				r.pass(time.Second)
				r.add("a", "c", "b")
				r.pass(time.Second)
				r.wantDone(4)
				r.wantLowest(1)
				r.pass(time.Minute)
				r.wantDropped(1)
				r.wantLowest(7)
			})
		})
	}
}

func TestDrainThatCancelsADeadLetterKeepsWhatItsBatchDid(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.start(engine.Config{DeadLetter: r.droppingAfter(time.Minute)}, consumer.HandleBatch(pickyTopic, consumer.Batch{}, refuseByValue))
		r.add("a", "a=refused", "b", "a", "c=refused")
		r.pass(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		p := r.parts[rigTopic.Name()]
		if cancelled := p.Drain(ctx); cancelled != 2 {
			t.Errorf("%d of the two letters were cancelled", cancelled)
		}
		r.wantDropped()
		for offset, want := range []bool{true, false, true, false, false} {
			if done := p.Progress().Done(int64(offset), 0); done != want {
				t.Errorf("the checkpoint says of offset %d that done is %v", offset, done)
			}
		}
	})
}

func TestSlowDeadLetterUsesNoneOfANeighboursTimeLimit(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, r *rig) {
		r.start(engine.Config{CallTimeout: time.Second, Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.droppingAfter(2 * time.Second)},
			consumer.HandleBatch(pickyTopic, consumer.Batch{}, r.batches(rigSucceed)))
		r.add("a", "b=bad")
		r.pass(time.Minute)
		r.wantDropped(1)
		r.wantSucceeded(1)
	})
}

func TestRetriedDeadLetterDelaysNoBatchThatItJoins(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		timingOut := engine.DeadLetter{Drop: func(ctx context.Context, f engine.Letter) error {
			_ = r.droppingAfter(10*time.Second).Drop(ctx, f)
			return errRigCall
		}}
		r.start(engine.Config{DeadLetter: timingOut}, consumer.HandleBatch(pickyTopic, consumer.Batch{}, refuseByValue))
		r.add("a=refused")
		for i := range 3000 {
			r.add(fmt.Sprint(i))
			r.pass(20 * time.Millisecond)
			if behind := int64(i+1) - r.routes[rigTopic.Name()].Status().Done; behind > 3 {
				t.Fatalf("%d healthy records are waiting", behind)
			}
		}
		r.wantLowest(0)
	})
}

func TestRecordBehindADeadOneSurvivesItsCodecsOutage(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, r *rig) {
		back := time.Now().Add(time.Minute)
		topic := rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
			if value == "new schema" && time.Now().Before(back) {
				return consumer.Unavailable(errRigCall)
			}
			return map[string]error{"bad": errRigCall}[value]
		}))
		r.start(engine.Config{DeadLetter: r.dropping()}, consumer.HandleBatch(topic, consumer.Batch{}, r.batches(rigSucceed)))
		r.add("a=bad", "a=new schema")
		r.pass(5 * time.Minute)
		r.wantDropped(0)
		r.wantCalls([]int64{1})
	})
}

func TestCodecThatFailsBehindADeadRecordTakesNoNeighbourWithIt(t *testing.T) {
	for name, fail := range map[string]func(context.Context){
		"hangs":  func(ctx context.Context) { <-ctx.Done() },
		"panics": func(context.Context) { panic("no") },
		"exits":  func(context.Context) { runtime.Goexit() },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				topic := rigTopic.WithCodec(rigCodec(func(ctx context.Context, value string) error {
					if value == "worse" {
						fail(ctx)
					}
					return map[string]error{"bad": errRigCall, "worse": errRigCall}[value]
				}))
				r.start(engine.Config{CallTimeout: time.Second, Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.dropping()},
					consumer.HandleBatch(topic, consumer.Batch{}, r.batches(rigSucceed)))
				r.add("b", "a=bad", "a=worse")
				r.pass(time.Minute)
				r.wantDropped(1, 2)
				r.wantSucceeded(1)
			})
		})
	}
}

func TestProbesSlowDeadLetterDoesNotCutALaterOutagesWait(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, r *rig) {
		var calls atomic.Int32
		results := []error{consumer.Unavailable(errRigCall), consumer.BatchErrors{0: consumer.Permanent(errRigCall)}, consumer.RetryAfter(time.Hour, consumer.Unavailable(errRigCall))}
		r.start(engine.Config{DeadLetter: r.droppingAfter(10 * time.Second)}, consumer.HandleBatch(rigTopic, consumer.Batch{}, r.batches(func(context.Context, []rigMessage) error {
			return results[min(calls.Add(1)-1, 2)]
		})))
		r.add("a", "b")
		r.pass(2 * time.Second)
		r.add("c")
		r.pass(time.Minute)
		r.wantDropped(0)
		r.wantCalls([]int64{0, 1}, []int64{0, 1}, []int64{2})
	})
}

func TestDropThatEndsItsGoroutineIsLoggedAndTriedAgainLater(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		var tries atomic.Int32
		r.start(engine.Config{DeadLetter: engine.DeadLetter{Drop: func(context.Context, engine.Letter) error {
			if tries.Add(1) == 1 {
				runtime.Goexit()
			}
			return nil
		}}}, handle(pickyTopic, rigSucceed))
		r.add("a=bad")
		r.pass(70 * time.Millisecond)
		r.wantLowest(0)
		if !strings.Contains(r.logText(), "runtime.Goexit") {
			t.Errorf("the log has %q", r.logText())
		}
		r.pass(2 * time.Minute)
		r.wantLowest(1)
	})
}

func TestKeysRunOfUndecodableRecordsTakesOneCall(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		oneCall := rate.NewLimiter(rate.Every(time.Hour), 1)
		r.start(engine.Config{DeadLetter: r.dropping()}, consumer.HandleBatch(pickyTopic, consumer.Batch{}, r.batches(rigSucceed)).WithRateLimit(oneCall))
		r.add("a=bad", "a=skip", "b", "a=bad", "a=bad", "a", "a=bad")
		r.pass(time.Second)
		r.wantCalls([]int64{2})
		r.wantLowest(5)
		if dropped := r.wantDropped(0, 3, 4); !slices.IsSortedFunc(dropped, func(a, b engine.Letter) int { return int(a.Offset - b.Offset) }) {
			t.Errorf("the key's records were dropped out of order: %v", dropped)
		}
	})
}
