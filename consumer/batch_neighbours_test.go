package consumer

import (
	"context"
	"sync/atomic"
	"testing"
	"time"
)

func TestRecordThatCannotBeDecodedYetHoldsOnlyItsKey(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *failureRig, handle rigHandle) {
		r.start(Config{}, handle(rigTopic.WithCodec(rigCodec(func(_ context.Context, value string) error {
			if value == "unknown schema" {
				return Unavailable(errRigCall)
			}
			return nil
		})), rigSucceed))
		r.add("a", "b=unknown schema", "c", "b", "a")
		r.pass(10 * time.Minute)
		r.wantSucceeded(3)
		r.wantLowest(1)
	})
}

func TestDeadLettersThatTimeOutDoNotHoldUpTheirBatchOneAfterAnother(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *failureRig) {
		var back atomic.Bool
		timingOut := DeadLetter{Drop: func(ctx context.Context, _ Failure) error {
			if back.Load() {
				return nil
			}
			select {
			case <-time.After(10 * time.Second):
			case <-ctx.Done():
			}
			return errRigCall
		}}
		each := BatchErrors{}
		for i := range 99 {
			each[i] = Permanent(errRigCall)
		}
		r.start(Config{DeadLetter: timingOut}, HandleBatch(rigTopic, Batch{}, firstBatchFails(each)))
		r.add(rigKeys(100, 100)...)
		r.pass(30 * time.Second)
		if n := r.routes[rigTopic.Name()].sched.Status().Done; n != 1 {
			t.Errorf("%d records are done, want the healthy one", n)
		}
		r.pass(10 * time.Minute)
		if stuck := r.sched.Status(time.Minute).Stuck; len(stuck) > 0 {
			t.Errorf("calls count as stuck: %v", stuck)
		}
		back.Store(true)
		r.pass(time.Minute)
		r.wantLowest(100)
	})
}
