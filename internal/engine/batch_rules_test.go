package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
)

// firstBatchFails returns err from the first call, and nil from the others.
func firstBatchFails(err error) func(context.Context, []rigMessage) error {
	var called atomic.Bool
	return func(context.Context, []rigMessage) error {
		if called.Swap(true) {
			return nil
		}
		return err
	}
}

func TestBatchIsHandedOverWhenFullOrAfterMaxWait(t *testing.T) {
	for name, c := range map[string]struct {
		records      []string
		atOnce, late [][]int64
	}{
		"count":         {[]string{"a", "b", "c", "d"}, [][]int64{{0, 1, 2}}, [][]int64{{3}}},
		"one key":       {[]string{"a", "a", "a", "a"}, [][]int64{{0, 1, 2}}, [][]int64{{3}}},
		"bytes":         {[]string{"a=123", "b=123", "c=123"}, [][]int64{{0, 1}}, [][]int64{{2}}},
		"exact bytes":   {[]string{"a=1234", "b=1234"}, [][]int64{{0, 1}}, nil},
		"larger record": {[]string{"a", "a=12345678901"}, [][]int64{{0}, {1}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				r.start(engine.Config{Concurrency: 1}, consumer.HandleBatch(rigTopic, consumer.Batch{MaxRecords: 3, MaxBytes: 10, MaxWait: time.Minute}, r.batches(rigSucceed)))
				r.add(c.records...)
				r.pass(time.Minute - 1)
				r.wantCalls(c.atOnce...)
				r.pass(1)
				r.wantCalls(append(c.atOnce, c.late...)...)
			})
		})
	}
}

func TestTrickleOfRecordsDoesNotPutABatchOff(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, r *rig) {
		r.start(engine.Config{}, consumer.HandleBatch(rigTopic, consumer.Batch{MaxWait: time.Second}, r.batches(rigSucceed)))
		for _, key := range []string{"a", "b", "a", "c"} {
			r.add(key)
			r.pass(400 * time.Millisecond)
		}
		r.wantCalls([]int64{0, 1, 2})
	})
}

func TestBatchErrorsRepeatOnlyTheFailedRecordAndTheRestOfItsKey(t *testing.T) {
	all := []int64{0, 1, 2, 3, 4}
	for name, c := range map[string]struct {
		err     error
		again   [][]int64
		dropped []int64
	}{
		"error":         {err: consumer.BatchErrors{2: errRigCall}, again: [][]int64{{2, 4}}},
		"wrapped":       {err: fmt.Errorf("writing: %w", consumer.BatchErrors{2: errRigCall}), again: [][]int64{{2, 4}}},
		"permanent":     {err: consumer.BatchErrors{2: consumer.Permanent(errRigCall)}, again: [][]int64{{4}}, dropped: []int64{2}},
		"knock-on":      {err: consumer.BatchErrors{2: errRigCall, 4: consumer.Permanent(errRigCall)}, again: [][]int64{{2, 4}}},
		"unavailable":   {err: consumer.BatchErrors{2: consumer.Unavailable(errRigCall)}, again: [][]int64{{2, 4}}},
		"nil map":       {err: consumer.BatchErrors(nil)},
		"nil entry":     {err: consumer.BatchErrors{2: nil}},
		"index too big": {err: consumer.BatchErrors{5: errRigCall}, again: [][]int64{all}},
		"index below 0": {err: consumer.BatchErrors{-1: errRigCall}, again: [][]int64{all}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				r.start(engine.Config{DeadLetter: r.dropping()}, consumer.HandleBatch(rigTopic, consumer.Batch{}, r.batches(firstBatchFails(c.err))))
				r.add("a", "b", "a", "b", "a")
				r.pass(time.Minute)
				r.wantCalls(append([][]int64{all}, c.again...)...)
				r.wantDropped(c.dropped...)
				r.wantLowest(5)
			})
		})
	}
}

func TestBatchErrorsBesideAnotherErrorFinishNothing(t *testing.T) {
	for name, err := range map[string]error{
		"a failed commit": errors.Join(consumer.BatchErrors{1: errRigCall}, errors.New("commit failed")),
		"with no entries": errors.Join(consumer.BatchErrors{}, errors.New("commit failed")),
		"an outage":       consumer.Unavailable(consumer.BatchErrors{1: errRigCall}),
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, r *rig) {
				r.start(engine.Config{}, consumer.HandleBatch(rigTopic, consumer.Batch{}, r.batches(firstBatchFails(err))))
				r.add("a", "b", "c")
				r.pass(time.Minute)
				r.wantSucceeded(3)
			})
		})
	}
}

func TestPoisonRecordOfAFailingBatchTakesNoNeighbourWithIt(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"error":       func(context.Context) error { return errRigCall },
		"permanent":   func(context.Context) error { return consumer.Permanent(errRigCall) },
		"retry after": func(context.Context) error { return consumer.RetryAfter(time.Second, errRigCall) },
		"panic":       func(context.Context) error { panic("poison") },
		"time limit":  func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		for _, keys := range []int{1, 7, 500} {
			t.Run(fmt.Sprintf("%s, %d keys", name, keys), func(t *testing.T) {
				onFakeClock(t, func(t *testing.T, r *rig) {
					var calls atomic.Int32
					r.start(engine.Config{CallTimeout: time.Second, Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.dropping()},
						consumer.HandleBatch(rigTopic, consumer.Batch{}, r.batches(func(ctx context.Context, batch []rigMessage) error {
							calls.Add(1)
							if slices.ContainsFunc(batch, func(m rigMessage) bool { return m.Offset == 333 }) {
								return fail(ctx)
							}
							return nil
						})))
					r.add(rigKeys(keys, 500)...)
					r.pass(5 * time.Minute)
					r.wantDropped(333)
					r.wantSucceeded(499)
					if calls.Load() > 60 {
						t.Errorf("%d calls to find one record among 500", calls.Load())
					}
				})
			})
		}
	}
}

func TestUndecodableRecordInABatchWaitsForItsKeysEarlierRecords(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, r *rig) {
		r.start(engine.Config{DeadLetter: r.dropping()}, consumer.HandleBatch(pickyTopic, consumer.Batch{}, r.batches(firstBatchFails(consumer.BatchErrors{0: consumer.RetryAfter(time.Minute, errRigCall)}))))
		r.add("a", "a=skip", "a=bad", "b=bad", "b", "a")
		r.pass(time.Second)
		r.wantDropped(3)
		r.wantLowest(0)
		r.pass(2 * time.Minute)
		r.wantCalls([]int64{0}, []int64{4}, []int64{0}, []int64{5})
		r.wantDropped(2, 3)
		r.wantLowest(6)
	})
}

// The sink applies what a database would: a key's records up to its first failure.
func TestBatchesKeepKeyOrderThroughEveryMixOfFailures(t *testing.T) {
	for seed := range uint64(40) {
		onFakeClock(t, func(t *testing.T, r *rig) {
			var mu sync.Mutex // guards the variables below
			random, busy, applied := rand.New(rand.NewPCG(seed, 0)), map[string]bool{}, map[string][]int64{}
			records, want := rigKeys(1+random.IntN(30), 300), map[string][]int64{}
			random.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
			var dead []int64
			for i, key := range records {
				switch value := []string{"bad", "poison", "refused", "skip", ""}[min(random.IntN(60), 4)]; value {
				case "":
					want[key] = append(want[key], int64(i))
				case "skip":
					records[i] += "=skip"
				default:
					records[i], dead = key+"="+value, append(dead, int64(i))
				}
			}
			limits := consumer.Batch{MaxRecords: 1 + random.IntN(40), MaxBytes: 10 + random.IntN(60)}
			r.start(engine.Config{Concurrency: 4, Retry: engine.Retry{MaxAttempts: 30, MaxWait: time.Second}, DeadLetter: r.dropping()},
				consumer.HandleBatch(pickyTopic, limits, func(_ context.Context, batch []rigMessage) error {
					mu.Lock()
					if slices.ContainsFunc(batch, func(m rigMessage) bool { return busy[m.Key] }) || len(batch) > limits.MaxRecords {
						t.Errorf("seed %d: a batch of %d is too large, or shares a key with a running one", seed, len(batch))
					}
					for _, m := range batch {
						busy[m.Key] = true
					}
					work := time.Duration(random.IntN(100)) * time.Millisecond
					mu.Unlock()
					time.Sleep(work)
					mu.Lock()
					defer mu.Unlock()
					for _, m := range batch {
						delete(busy, m.Key)
					}
					if random.IntN(20) == 0 {
						return consumer.Unavailable(errRigCall)
					}
					if random.IntN(10) == 0 || slices.ContainsFunc(batch, func(m rigMessage) bool { return string(m.Value) == "poison" }) {
						return errRigCall
					}
					each, stopped := consumer.BatchErrors{}, map[string]bool{}
					for i, m := range batch {
						switch {
						case stopped[m.Key]:
						case string(m.Value) == "refused":
							each[i], stopped[m.Key] = consumer.Permanent(errRigCall), true
						case random.IntN(15) == 0:
							each[i], stopped[m.Key] = errRigCall, true
						default:
							applied[m.Key] = append(applied[m.Key], m.Offset)
						}
					}
					return each
				}))
			for part := range slices.Chunk(records, 37) {
				r.add(part...)
				r.pass(70 * time.Millisecond)
			}
			r.pass(15 * time.Minute)
			r.wantLowest(300)
			r.wantDropped(dead...)
			mu.Lock()
			defer mu.Unlock()
			if fmt.Sprint(applied) != fmt.Sprint(want) {
				t.Errorf("seed %d: applied %v, want %v", seed, applied, want)
			}
		})
	}
}
