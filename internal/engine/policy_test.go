package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
)

func TestWaitsDoubleUpToTheirLimitAndTheTenthFailureIsTheLast(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{Retry: engine.Retry{MaxWait: 5 * time.Second}, DeadLetter: r.dropping()},
			handle(rigTopic, func(context.Context, []rigMessage) error { return errRigCall }))
		r.add("a")
		r.pass(time.Hour)
		calls, want := r.ended(), 100*time.Millisecond
		if f := r.wantDropped(0)[0]; len(calls) != 10 || f.Attempts != 10 || !errors.Is(f.Err, errRigCall) {
			t.Fatalf("dropped after %d calls with Attempt %d and error %v", len(calls), f.Attempts, f.Err)
		}
		for i, call := range calls[1:] {
			if got := call.at.Sub(calls[i].at); got < want*8/10 || got > want*12/10+1 || call.messages[0].Attempt != i+2 {
				t.Errorf("call %d had Attempt %d after %v, want a wait of about %v", i+2, call.messages[0].Attempt, got, want)
			}
			want = min(2*want, 5*time.Second)
		}
		r.wantLowest(1)
	})
}

func TestAttemptsHaveNoLimitWithoutDeadLetters(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		mended := time.Now().Add(time.Hour)
		r.start(engine.Config{}, handle(rigTopic, func(context.Context, []rigMessage) error {
			if time.Now().Before(mended) {
				return errRigCall
			}
			return nil
		}))
		r.add("a", "a")
		r.pass(59 * time.Minute)
		r.wantLowest(0)
		if n := len(r.ended()); n < 100 || n > 160 {
			t.Errorf("%d calls in an hour, want one about every 30 s", n)
		}
		r.pass(2 * time.Minute)
		r.wantSucceeded(2)
	})
}

func TestRecordWithNowhereToGoHoldsOnlyItsKeyAndSaysSo(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{Concurrency: 1}, handle(rigTopic, func(_ context.Context, batch []rigMessage) error {
			if batch[0].Offset == 0 {
				return consumer.Permanent(errRigCall)
			}
			return nil
		}))
		r.add("a")
		r.pass(time.Second)
		r.add("a", "b")
		r.pass(10 * time.Minute)
		r.wantCalls([]int64{0}, []int64{2})
		r.wantLowest(0)
		if n := strings.Count(r.logText(), "cannot succeed"); n != 11 {
			t.Errorf("%d reminders in ten minutes, want 11:\n%s", n, r.logText())
		}
	})
}

func TestRetryAfterSetsTheWaitAndSpendsAnAttempt(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 2}, DeadLetter: r.dropping()}, handle(rigTopic, func(context.Context, []rigMessage) error {
			return fmt.Errorf("sending: %w", consumer.RetryAfter(7*time.Minute, errRigCall))
		}))
		r.add("a")
		r.pass(time.Hour)
		r.wantDropped(0)
		if calls := r.ended(); len(calls) != 2 || calls[1].at.Sub(calls[0].at) != 7*time.Minute {
			t.Errorf("got %v, want two calls 7 minutes apart", calls)
		}
	})
}

// A Retry-After header that is missing or names a past time gives such waits.
func TestRetryAfterNoTimeFallsBackOnThePolicy(t *testing.T) {
	for _, asked := range []time.Duration{0, -time.Second} {
		onFakeClock(t, func(t *testing.T, r *rig) {
			r.start(engine.Config{DeadLetter: r.dropping()}, consumer.Handle(rigTopic, r.singly(func(context.Context, rigMessage) error {
				return consumer.RetryAfter(asked, errRigCall)
			})))
			r.add("a")
			r.pass(50 * time.Millisecond)
			if n := len(r.ended()); n != 1 {
				t.Errorf("RetryAfter(%v): %d calls within half of InitialWait, want 1", asked, n)
			}
		})
	}
}

func TestSuccessAfterTheCallLimitIsAFailedAttempt(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{CallTimeout: time.Second, Retry: engine.Retry{MaxAttempts: 2}, DeadLetter: r.dropping()},
			handle(rigTopic, func(ctx context.Context, _ []rigMessage) error {
				began := time.Now()
				if <-ctx.Done(); time.Since(began) != time.Minute || !errors.Is(context.Cause(ctx), consumer.ErrCallTimeout) {
					t.Errorf("cancelled after %v by %v, want the handler's own limit", time.Since(began), context.Cause(ctx))
				}
				return nil
			}).WithTimeout(time.Minute))
		r.add("a")
		r.pass(time.Hour)
		if f := r.wantDropped(0)[0]; f.Attempts != 2 || !errors.Is(f.Err, consumer.ErrCallTimeout) {
			t.Errorf("dropped with Attempt %d and error %v", f.Attempts, f.Err)
		}
	})
}

func TestCallThatIgnoresItsLimitKeepsItsKey(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{CallTimeout: time.Second}, handle(rigTopic, func(_ context.Context, batch []rigMessage) error {
			if batch[0].Attempt == 1 && batch[0].Offset == 0 {
				time.Sleep(time.Minute)
			}
			return nil
		}))
		r.add("a")
		r.pass(time.Second)
		r.add("a")
		r.pass(time.Hour)
		r.wantCalls([]int64{0}, []int64{0}, []int64{1})
	})
}

func TestCancelledCallSpendsNoAttemptAndMakesNoDeadLetter(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.dropping()}, handle(rigTopic, func(ctx context.Context, _ []rigMessage) error {
			<-ctx.Done()
			return consumer.Permanent(ctx.Err())
		}))
		r.add("a")
		r.pass(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r.parts[rigTopic.Name()].Drain(ctx)
		r.pass(time.Minute)
		r.wantCalls([]int64{0})
		r.wantDropped()
		r.wantLowest(0)
	})
}

func TestOnlyACodecCanSkipARecord(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{}, handle(rigTopic, func(context.Context, []rigMessage) error { return keyweir.ErrSkip }))
		r.add("a")
		r.pass(time.Minute)
		r.wantLowest(0)
	})
}

func TestCodecThatPanicsFailsOnlyItsRecord(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{DeadLetter: r.dropping()}, handle(rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
			if value == "bad" {
				panic("codec")
			}
			return nil
		})), rigSucceed))
		r.add("a", "a=bad", "b", "a")
		r.pass(10 * time.Minute)
		r.wantDropped(1)
		r.wantSucceeded(3)
	})
}

func TestCodecThatEndsItsGoroutineLosesNothing(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		var once atomic.Bool
		r.start(engine.Config{}, handle(rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
			if value == "bad" && !once.Swap(true) {
				runtime.Goexit()
			}
			return nil
		})), rigSucceed))
		r.add("a", "b=bad", "c")
		r.pass(time.Minute)
		r.wantSucceeded(3)
	})
}

func TestLateDecodeErrorIsNotQuotedInTheLog(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{CallTimeout: time.Second}, handle(rigTopic.WithCodec(rigCodec(func(ctx context.Context, value string) error {
			<-ctx.Done()
			return fmt.Errorf("cannot parse %q", value)
		})), rigSucceed))
		r.add("a=secret")
		r.pass(2 * time.Second)
		if text := r.logText(); !strings.Contains(text, "tried again") || strings.Contains(text, "secret") {
			t.Errorf("the log is:\n%s", text)
		}
	})
}

func TestFailuresByTheThousandAreLoggedByTheDozen(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 2}, DeadLetter: r.dropping()}, consumer.Handle(rigTopic, func(context.Context, rigMessage) error { return errRigCall }))
		r.add(rigKeys(2000, 2000)...)
		r.pass(time.Second)
		r.wantLowest(2000)
		if n := strings.Count(r.logText(), "\n"); n > 50 || !strings.Contains(r.logText(), "dropped") {
			t.Errorf("%d lines were logged, want a few of each kind", n)
		}
	})
}

// A nil *fs.PathError is a non-nil error whose Unwrap and Error methods panic.
func TestTypedNilErrorIsAFailureAndNotACrash(t *testing.T) {
	var broken *fs.PathError
	decodes := rigTopic.WithCodec(rigCodec(func(context.Context, string) error { return broken }))
	for name, h := range map[string]consumer.Handler{
		"handler":     consumer.Handle(rigTopic, func(context.Context, rigMessage) error { return broken }),
		"wrapped":     consumer.Handle(rigTopic, func(context.Context, rigMessage) error { return fmt.Errorf("opening: %w", broken) }),
		"batch":       consumer.HandleBatch(rigTopic, consumer.Batch{}, func(context.Context, []rigMessage) error { return broken }),
		"batch entry": consumer.HandleBatch(rigTopic, consumer.Batch{}, func(context.Context, []rigMessage) error { return consumer.BatchErrors{0: broken} }),
		"codec":       consumer.HandleBatch(decodes, consumer.Batch{}, rigSucceed),
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				var refused atomic.Bool
				r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 2}, DeadLetter: engine.DeadLetter{Drop: func(ctx context.Context, f engine.Letter) error {
					if !refused.Swap(true) {
						return broken
					}
					return r.dropping().Drop(ctx, f)
				}}}, h)
				r.add("a")
				r.pass(time.Minute)
				r.wantDropped(0)
			})
		})
	}
}
