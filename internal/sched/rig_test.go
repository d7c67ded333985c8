package sched_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/sched"
)

// rig is a scheduler in a synctest bubble, whose calls return when the test says.
type rig struct {
	*sched.Scheduler
	t     *testing.T
	flows atomic.Int64 // times that a partition's Full changed
	parts []*sched.Partition

	mu      sync.Mutex // guards running
	running []*heldCall
}

type heldCall struct {
	*sched.Call
	outcome sched.Outcome
	release chan struct{}
}

// String names the call's first record.
func (c *heldCall) String() string {
	return fmt.Sprintf("%s/%d@%d", c.Records[0].Partition().Topic, c.Records[0].Partition().Index, c.Records[0].Offset)
}

func newRig(t *testing.T, workers int, budget int64) *rig {
	r := &rig{t: t}
	r.Scheduler = sched.New(sched.Config{Concurrency: workers, Writes: 4, Budget: budget, OnFlow: func() { r.flows.Add(1) }})
	r.Start()
	t.Cleanup(func() {
		for _, p := range r.parts {
			p.Close()
		}
		for _, c := range r.calls() {
			r.end(c)
		}
		time.Sleep(time.Second) // tenants' limits lapse
		if status := r.Status(0); status.Bytes != 0 || status.Running != 0 {
			t.Errorf("with every partition closed, the status is %+v", status)
		}
		r.Close()
	})
	return r
}

func (r *rig) route(cfg sched.RouteConfig) *sched.Route {
	cfg.MaxRecords, cfg.MaxBytes = cmp.Or(cfg.MaxRecords, 1), cmp.Or(cfg.MaxBytes, 1<<20)
	cfg.ProbeWait = func(int32) time.Duration { return 10 * time.Millisecond }
	cfg.Run = func(call *sched.Call) sched.Outcome {
		held := &heldCall{Call: call, release: make(chan struct{})}
		r.mu.Lock()
		r.running = append(r.running, held)
		r.mu.Unlock()
		<-held.release
		return held.outcome
	}
	return r.Route(cfg)
}

func (r *rig) open(rt *sched.Route, index int32, from int64, inherited *checkpoint.Checkpoint) (*sched.Partition, int64) {
	p, next := rt.Open(context.Background(), sched.Name{Topic: "t", Index: index}, from, inherited)
	r.parts = append(r.parts, p)
	return p, next
}

// calls returns the running calls in a fixed order, once no more can start.
func (r *rig) calls() []*heldCall {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(r.running), func(a, b *heldCall) int {
		x, y := a.Records[0], b.Records[0]
		return cmp.Or(cmp.Compare(x.Partition().Index, y.Partition().Index), cmp.Compare(x.Offset, y.Offset))
	})
}

// expect returns the running calls, which must be the named ones.
func (r *rig) expect(names ...string) []*heldCall {
	r.t.Helper()
	calls := r.calls()
	if fmt.Sprint(calls) != fmt.Sprint(names) {
		r.t.Fatalf("the running calls are %v, want %v", calls, names)
	}
	return calls
}

// end lets a call return with the outcome that it has been given.
func (r *rig) end(c *heldCall) {
	r.mu.Lock()
	r.running = slices.DeleteFunc(r.running, func(other *heldCall) bool { return other == c })
	r.mu.Unlock()
	close(c.release)
	synctest.Wait()
}

func (r *rig) succeed(c *heldCall) {
	c.outcome = sched.Outcome{AllDone: true, Evidence: sched.Succeeded}
	r.end(c)
}

// fail makes a call's one record wait.
func (r *rig) fail(c *heldCall, wait time.Duration) {
	c.outcome.Results = []sched.Result{{Action: sched.Retry, Wait: wait}}
	r.end(c)
}

// nextSweep returns a partition that wants records read back, if any does.
func (r *rig) nextSweep() (p *sched.Partition, from int64) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Nanosecond)
	defer cancel()
	p, from, _ = r.NextSweep(ctx)
	synctest.Wait()
	return p, from
}

func add(p *sched.Partition, records []sched.Input) {
	p.Add(len(records), func(i int) sched.Input { return records[i] })
}

func refill(p *sched.Partition, next int64, records []sched.Input) {
	p.Refill(next, len(records), func(i int) sched.Input { return records[i] })
}

// keyed returns a record of size bytes for each key, from an offset on.
func keyed(from int64, size int, keys ...string) (records []sched.Input) {
	value := make([]byte, size)
	for i, key := range keys {
		records = append(records, sched.Input{Offset: from + int64(i), Key: []byte(key), Value: value})
	}
	return records
}

func repeated(n int, keys ...string) []string { return slices.Repeat(keys, n) }

func distinct(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint("key-", i))
	}
	return keys
}
