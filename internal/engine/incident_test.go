package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/keying"
)

// named returns n keys that start with prefix.
func named(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(prefix, i)
	}
	return keys
}

func isBad(m rigMessage) bool { return strings.HasPrefix(m.Key, "bad") }

func refuseBad(_ context.Context, batch []rigMessage) error {
	if slices.ContainsFunc(batch, isBad) {
		return errRigCall
	}
	return nil
}

func (r *rig) passUntilDone(records int64, limit time.Duration) {
	began := time.Now()
	for time.Since(began) < limit && r.routes[rigTopic.Name()].Status().Done < records {
		r.pass(time.Second)
	}
	r.t.Logf("%d calls in %v", len(r.ended()), time.Since(began))
}

func TestLongOutageOfPlainErrorsMakesNoDeadLetterAndIsPaced(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		const seconds, each = 300, 60
		back := time.Now().Add(seconds * time.Second)
		r.start(engine.Config{DeadLetter: r.dropping()}, handle(rigTopic, func(context.Context, []rigMessage) error {
			if time.Now().Before(back) {
				return errRigCall
			}
			return nil
		}))
		for second := range seconds {
			r.add(named(fmt.Sprint(second%100, "-"), each)...)
			r.pass(time.Second)
		}
		retries := 0
		for _, call := range r.ended() {
			if call.messages[0].Attempt > 1 {
				retries++
			}
		}
		if retries < seconds/6 || retries > seconds/4+10 {
			t.Errorf("%d retries in %d s, want one about every 5 s", retries, seconds)
		}
		r.pass(7 * time.Second)
		r.wantSucceeded(seconds * each)
		r.wantDropped()
	})
}

func TestAttemptRisesInAnOutageThoughNoneIsSpent(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.start(engine.Config{DeadLetter: r.dropping()},
			consumer.Handle(rigTopic, r.singly(func(context.Context, rigMessage) error { return errRigCall })))
		r.add(named("key", 10)...)
		r.pass(time.Hour)
		if calls := r.ended(); calls[len(calls)-1].messages[0].Attempt < 50 {
			t.Errorf("the last of %d calls is attempt %d", len(calls), calls[len(calls)-1].messages[0].Attempt)
		}
		r.wantDropped()
	})
}

func TestMaxAttemptsThatTheUserSetCountsInAnOutage(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 3}, DeadLetter: r.dropping()}, handle(rigTopic, refuseBad))
		r.add(named("bad", 10)...)
		r.pass(time.Minute)
		r.wantDropped(0, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	})
}

func TestFreshRecordGetsItsFirstTryInAnOutageOfPlainErrors(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{}, handle(rigTopic, refuseBad))
		r.add(named("bad", 1000)...)
		r.pass(time.Hour)
		r.add("good")
		r.pass(60 * time.Millisecond) // a batch's wait to fill
		r.wantSucceeded(1)
	})
}

func TestHealthyRecordsRunInTheirTurnAmongRetries(t *testing.T) {
	for name, c := range map[string]struct {
		limit  func(consumer.Handler) consumer.Handler
		within time.Duration
	}{
		// Thirty records and ten retries take four seconds' tokens.
		"rate limit":   {func(h consumer.Handler) consumer.Handler { return h.WithRateLimit(rate.NewLimiter(10, 1)) }, 4300 * time.Millisecond},
		"call timeout": {func(h consumer.Handler) consumer.Handler { return h.WithTimeout(10 * time.Second) }, time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				r.start(engine.Config{}, c.limit(consumer.Handle(rigTopic, r.singly(func(ctx context.Context, m rigMessage) error {
					if _, limited := ctx.Deadline(); limited && isBad(m) {
						<-ctx.Done()
					}
					return refuseBad(ctx, []rigMessage{m})
				}))))
				r.add(named("bad", 400)...)
				r.pass(2 * time.Minute)
				// The first round finds an outage, and the later ones find retries at full speed.
				for round := 1; round <= 5; round++ {
					r.add(named("good", 30)...)
					r.pass(c.within)
					r.wantSucceeded(30 * round)
					r.pass(300 * time.Millisecond)
				}
			})
		})
	}
}

func TestFewPoisonRecordsOnAQuietTopicBecomeDeadLetters(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{DeadLetter: r.dropping()}, handle(rigTopic, refuseBad))
		r.add(named("bad", 5)...)
		r.pass(5 * time.Minute)
		r.wantDropped(0, 1, 2, 3, 4)
	})
}

func TestBatchAndItsHalvesAreOnePieceOfEvidence(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.start(engine.Config{DeadLetter: r.dropping()}, consumer.HandleBatch(rigTopic, consumer.Batch{}, r.batches(refuseBad)))
		records := named("good", 500)
		records[0], records[130], records[260], records[499] = "bad-a", "bad-b", "bad-c", "bad-d"
		r.add(records...)
		r.pass(5 * time.Minute)
		r.wantDropped(0, 130, 260, 499)
		if r.wantSucceeded(496); strings.Contains(r.logText(), "outage") {
			t.Errorf("the log is:\n%s", r.logText())
		}
	})
}

func TestBatchesThatAllFailStillFinishTheirHealthyRecords(t *testing.T) {
	for name, c := range map[string]struct {
		buffer      int64
		healthyKeys int
	}{"in memory": {64 << 20, 10_000}, "parked": {4 << 20, 10_000}, "parked, with few keys": {4 << 20, 499}} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, r *rig) {
				r.start(engine.Config{BufferBytes: c.buffer}, consumer.HandleBatch(rigTopic, consumer.Batch{}, r.batches(refuseBad)))
				records := make([]string, 10_000)
				for i := range records {
					if records[i] = fmt.Sprint("good", i%c.healthyKeys); i%10 == 0 {
						records[i] = fmt.Sprint("bad", i)
					}
				}
				r.serve(records, 1000)
				r.passUntilDone(9000, time.Hour)
				r.wantSucceeded(9000)
			})
		})
	}
}

func TestOutageEndsThoughACrowdOfFailingKeysIsAheadOfTheHealthyOnes(t *testing.T) {
	for name, buffer := range map[string]int64{"in memory": 64 << 20, "parked": 4 << 20} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				back := time.Now().Add(2 * time.Minute)
				r.start(engine.Config{BufferBytes: buffer}, consumer.Handle(rigTopic, r.singly(func(_ context.Context, m rigMessage) error {
					if isBad(m) || time.Now().Before(back) {
						return errRigCall
					}
					return nil
				})))
				// Every healthy key fails in the outage, so no fresh record is left to show its end.
				r.serve(append(named("bad", 5000), slices.Repeat(named("good", 100), 20)...), 1000)
				r.passUntilDone(2000, 15*time.Minute)
				r.wantSucceeded(2000)
			})
		})
	}
}

func TestTrickleOfSuccessesDoesNotKeepACrowdRetryingAtFullSpeed(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.start(engine.Config{}, consumer.Handle(rigTopic, r.singly(func(ctx context.Context, m rigMessage) error {
			return refuseBad(ctx, []rigMessage{m})
		})))
		const keys, seconds = 200, 300
		r.add(named("bad", keys)...)
		for range 2 * seconds {
			r.add("good")
			r.pass(time.Second / 2)
		}
		// Each key has ten waits that double, and then waits of at least 24 s.
		if retries := len(r.ended()) - 2*seconds; retries > keys*(10+seconds/24)+6*seconds {
			t.Errorf("%d retries of %d keys in %d s", retries, keys, seconds)
		}
	})
}

func TestVerdictsOnSingleRecordsAreNoEvidenceOfAnOutage(t *testing.T) {
	for name, c := range map[string]struct{ codec, handler error }{
		"permanent":   {handler: consumer.Permanent(errRigCall)},
		"deferred":    {handler: consumer.Defer(time.Second)},
		"undecodable": {codec: errRigCall},
	} {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
				topic := rigTopic.WithCodec(rigCodec(func(context.Context, string) error { return c.codec }))
				r.start(engine.Config{}, handle(topic, func(context.Context, []rigMessage) error { return c.handler }))
				r.add(named("key", 100)...)
				for range 100 {
					if r.pass(50 * time.Millisecond); r.routes[rigTopic.Name()].Status().Outage {
						t.Fatal("that was taken for an outage")
					}
				}
			})
		})
	}
}

func TestKeyCodecOutageMakesNoDeadLetter(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		registry := downFor(10 * time.Minute)
		entity := keying.Custom("order", func(id string) ([]byte, error) { return []byte(id), nil },
			func(key []byte) (string, error) { return string(key), registry() })
		topic := keyweir.ExternalTopic[[]byte](rigTopic.Name(), entity).WithCodec(rigTopic.Codec())
		r.start(engine.Config{Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.dropping()}, handle(topic, rigSucceed))
		r.add(rigKeys(20, 100)...)
		if r.pass(9 * time.Minute); !r.unavailable() {
			t.Error("the outage does not show")
		}
		r.wantCalls()
		r.pass(time.Minute + 15*time.Second)
		r.wantSucceeded(100)
		r.wantDropped()
	})
}
