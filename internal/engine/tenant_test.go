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

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
)

// tenantTopic's records have their tenant as their value.
var tenantTopic = rigTopic.WithTenant(func(_ string, value []byte) string {
	switch string(value) {
	case "panic":
		panic("no tenant")
	case "exit":
		runtime.Goexit()
	}
	return string(value)
})

// ofTenant returns n records, each with a key of its own.
func ofTenant(tenant string, n int) []string {
	records := make([]string, n)
	for i := range records {
		records[i] = fmt.Sprintf("%s-%d=%s", tenant, i, tenant)
	}
	return records
}

func takes(d time.Duration) func(context.Context, []rigMessage) error {
	return func(context.Context, []rigMessage) error {
		time.Sleep(d)
		return nil
	}
}

// callsOf counts a tenant's calls that have ended.
func (r *rig) callsOf(tenant string) (n int) {
	for _, call := range r.ended() {
		if string(call.messages[0].Value) == tenant {
			n++
		}
	}
	return n
}

func TestLightTenantWaitsOnlyForTheNextFreeWorker(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{Concurrency: 4}, handle(tenantTopic, takes(time.Second)))
		r.add(ofTenant("heavy", 800)...)
		r.pass(1500 * time.Millisecond)
		if n := r.callsOf("heavy"); n != 4 {
			t.Errorf("alone, the tenant had %d of the 4 workers", n)
		}
		r.add(ofTenant("light", 1)...)
		r.pass(1600 * time.Millisecond)
		if r.callsOf("light") != 1 {
			t.Error("the light tenant is still waiting")
		}
		if busiest := r.routes[rigTopic.Name()].BusiestTenants(10); len(busiest) != 1 || busiest[0].Name != "heavy" || busiest[0].Running != 4 {
			t.Errorf("the busiest tenants are %+v", busiest)
		}
		r.pass(time.Hour)
		r.wantSucceeded(801)
	})
}

func TestEachTenantIsHeldToItsLimits(t *testing.T) {
	for limits, want := range map[consumer.TenantLimits]int{{Concurrency: 2}: 20, {Rate: 5}: 46, {Concurrency: 2, Rate: 0.5}: 5} {
		eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
			r.start(engine.Config{}, handle(tenantTopic, takes(time.Second)).WithTenantLimits(limits))
			r.add(append(ofTenant("a", 1000), ofTenant("b", 1000)...)...)
			r.pass(10*time.Second + 100*time.Millisecond)
			if a, b := r.callsOf("a"), r.callsOf("b"); a != want || b != want {
				t.Errorf("%+v: %d and %d calls in 10 s, want %d each", limits, a, b, want)
			}
		})
	}
}

func TestTenantsRateHoldsForRecordsThatComeOneAtATime(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.start(engine.Config{}, consumer.Handle(tenantTopic, r.singly(acceptAll)).WithTenantLimits(consumer.TenantLimits{Rate: 1}))
		for i := range 100 {
			r.add(fmt.Sprint(i, "=a"))
			r.pass(99 * time.Millisecond)
		}
		if n := r.callsOf("a"); n != 10 {
			t.Errorf("%d calls in 10 s", n)
		}
	})
}

func acceptAll(context.Context, rigMessage) error { return nil }

func TestOneTenantsOutageHoldsOnlyThatTenant(t *testing.T) {
	for name, wrap := range map[string]func(error) error{
		"plain":       func(err error) error { return err },
		"with a wait": func(err error) error { return consumer.RetryAfter(time.Minute, err) },
	} {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
				webhook := downFor(10 * time.Minute)
				r.start(engine.Config{DeadLetter: r.dropping()}, handle(tenantTopic, func(_ context.Context, batch []rigMessage) error {
					if string(batch[0].Value) == "down" {
						return wrap(webhook())
					}
					return nil
				}))
				r.add(ofTenant("down", 1000)...)
				r.pass(5 * time.Minute)
				if n := r.callsOf("down"); n > 64+80 || r.unavailable() {
					t.Errorf("%d calls in the outage; the whole handler is unavailable: %t", n, r.unavailable())
				}
				r.add(ofTenant("up", 80)...)
				r.pass(100 * time.Millisecond)
				r.wantSucceeded(80)
				r.pass(7 * time.Minute)
				r.wantSucceeded(1080)
				r.wantDropped()
			})
		})
	}
}

func TestOutageOfManyTenantsHoldsTheWholeHandler(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		database := downFor(10 * time.Minute)
		r.start(engine.Config{}, handle(tenantTopic, func(context.Context, []rigMessage) error { return database() }))
		for i := range 1000 {
			r.add(ofTenant(fmt.Sprint(i), 2)...)
		}
		r.pass(9 * time.Minute)
		if n := len(r.ended()); n > 64+160 || !r.unavailable() {
			t.Errorf("%d calls in the outage (noticed: %t)", n, r.unavailable())
		}
		r.pass(80 * time.Second)
		r.wantSucceeded(2000)
	})
}

func TestKeyOrderWinsOverTenants(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{Concurrency: 1}, handle(tenantTopic, takes(time.Second)))
		r.add(append(ofTenant("heavy", 20), "k=heavy")...)
		r.feed(rigTopic.Name(), []*kgo.Record{{Key: []byte("k"), Offset: 21}, {Key: []byte("k"), Value: []byte("light"), Offset: 22}})
		r.pass(time.Minute)
		r.wantSucceeded(23)
		for _, call := range r.ended() {
			if slices.ContainsFunc(call.messages, func(m rigMessage) bool { return string(m.Value) == "light" }) && len(call.messages) > 1 {
				t.Error("a batch has records of two tenants")
			}
		}
	})
}

func TestTenantFunctionThatPanicsFailsOnlyItsRecord(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		r.start(engine.Config{DeadLetter: r.dropping()}, handle(tenantTopic, rigSucceed))
		r.add("a=x", "b=panic", "c=exit", "b=x", "d=y")
		r.pass(10 * time.Minute)
		r.wantSucceeded(3)
		for _, f := range r.wantDropped(1, 2) {
			if f.Offset == 1 && !strings.Contains(f.Err.Error(), "no tenant") {
				t.Errorf("the error is %v", f.Err)
			}
		}
	})
}

func TestTenantsThatComeAndGoLeaveNothingBehind(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.start(engine.Config{}, consumer.Handle(tenantTopic, acceptAll).WithTenantLimits(consumer.TenantLimits{Rate: 1}))
		const tenants = 100_000
		records := make([]string, 10_000)
		for i := 0; i < tenants; r.pass(2 * time.Second) {
			for j := range records {
				records[j], i = fmt.Sprint(i, "=", i), i+1
			}
			r.add(records...)
		}
		r.wantLowest(tenants)
		if bytes := r.Status(0).Bytes; bytes != 0 {
			t.Errorf("%d bytes are still held", bytes)
		}
	})
}

func TestDeferSpendsNoAttemptLogsNothingAndKeepsTheKeysOrder(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig, handle rigHandle) {
		due := time.Now().Add(10 * time.Minute)
		var early atomic.Int32
		r.start(engine.Config{Concurrency: 1, Retry: engine.Retry{MaxAttempts: 1}, DeadLetter: r.dropping()},
			handle(rigTopic, func(_ context.Context, batch []rigMessage) error {
				if batch[0].Attempt != 1 {
					t.Errorf("Attempt is %d", batch[0].Attempt)
				}
				if string(batch[0].Value) == "later" && time.Now().Before(due) {
					early.Add(int32(len(batch)))
					return fmt.Errorf("wrapped: %w", consumer.Defer(min(time.Until(due), 4*time.Minute)))
				}
				return nil
			}))
		r.add(ofTenant("later", 80)...)
		r.pass(time.Second)
		r.add("other=now")
		r.pass(10*time.Minute - 2*time.Second)
		r.wantSucceeded(1)
		r.add("later-0=now")
		r.pass(2 * time.Second)
		r.wantSucceeded(82)
		if early.Load() != 3*80 || r.logText() != "" || r.routes[rigTopic.Name()].Status().Outage {
			t.Errorf("%d early calls, and the log is %q", early.Load(), r.logText())
		}
	})
}

func TestDeferInBatchErrorsHoldsOnlyThatKeyAndBesideAFailureIsIgnored(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, r *rig) {
		r.start(engine.Config{DeadLetter: r.dropping()}, consumer.HandleBatch(rigTopic, consumer.Batch{}, r.batches(firstBatchFails(
			consumer.BatchErrors{0: consumer.Defer(time.Hour), 1: consumer.Permanent(consumer.Defer(time.Hour))}))))
		r.add("a", "b", "c", "a")
		r.pass(59 * time.Minute)
		r.wantDropped(1)
		r.wantDone(2)
		r.pass(2 * time.Minute)
		r.wantCalls([]int64{0, 1, 2, 3}, []int64{0, 3})
	})
}
