package sched_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/sched"
)

func TestOldestReadyRecordRunsFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 3, 1<<20)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		add(p, keyed(0, 1, "a", "b", "b", "a", "c", "d"))
		first := r.expect("t/0@0", "t/0@1", "t/0@4")
		r.SetConcurrency(1)
		for _, c := range first {
			r.succeed(c)
		}
		for _, next := range []string{"t/0@2", "t/0@3", "t/0@5"} {
			r.succeed(r.expect(next)[0])
		}
		r.expect()
	})
}

func TestRecordThatWaitsForARetryHoldsItsKeyButNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1<<20)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		add(p, keyed(0, 1, "a", "a", "b"))
		failing := r.expect("t/0@0")[0]
		r.fail(failing, time.Minute)
		r.succeed(r.expect("t/0@2")[0])
		time.Sleep(time.Minute - 1)
		r.expect()
		time.Sleep(time.Nanosecond)
		r.succeed(r.expect("t/0@0")[0])
		r.expect("t/0@1")
	})
}

func TestRoutesAndPartitionsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 8<<20)
		wide, narrow := r.route(sched.RouteConfig{}), r.route(sched.RouteConfig{})
		for i, rt := range []*sched.Route{wide, wide, wide, narrow} {
			p, _ := r.open(rt, int32(i), 0, nil)
			add(p, keyed(0, 1, distinct(1000>>i)...))
		}
		r.succeed(r.calls()[0])
		var turns [4]int
		for range 60 {
			c := r.calls()[0]
			turns[c.Records[0].Partition().Index]++
			r.succeed(c)
		}
		if want := [4]int{10, 10, 10, 30}; turns != want {
			t.Errorf("the partitions had %v turns, want %v", turns, want)
		}
	})
}

func TestCallThatOutlivesItsPartitionMovesNothingAndHoldsItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 4, 1<<20)
		rt := r.route(sched.RouteConfig{})
		p, _ := r.open(rt, 0, 0, nil)
		add(p, keyed(0, 1, "a"))
		old := r.expect("t/0@0")[0]
		revoked := errors.New("revoked")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, revoked)
		defer cancel()
		if n := p.Drain(ctx); n != 1 || !errors.Is(context.Cause(old.Context), revoked) {
			t.Fatalf("the drain cancelled %d calls, with cause %v", n, context.Cause(old.Context))
		}
		for range 2 {
			p.Close()
			p, _ = r.open(rt, 0, 0, nil)
			add(p, keyed(0, 1, "a", "b"))
			r.succeed(r.expect("t/0@0", "t/0@1")[1])
		}
		r.succeed(old)
		again := r.expect("t/0@0")[0]
		if offset := p.Progress().Offset(); offset != 0 {
			t.Fatalf("the old call moved the offset to %d", offset)
		}
		r.succeed(again)
		if offset := p.Progress().Offset(); offset != 2 {
			t.Errorf("the offset is %d, want 2", offset)
		}
	})
}

func TestClosedPartitionsRecordsAreFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1<<20)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		add(p, keyed(0, 3000, "a", "a")) // the second reuses the first's struct
		r.succeed(r.expect("t/0@0")[0])
		call := r.expect("t/0@1")[0]
		value := weak.Make(&call.Records[0].Value()[0])
		r.fail(call, time.Hour)
		p.Close()
		if runtime.GC(); value.Value() != nil {
			t.Error("a closed partition's record is still in memory")
		}
	})
}

func TestFullPartitionPausesAloneAndResumesOnceDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const budget = 1 << 20
		r := newRig(t, 1, budget)
		rt := r.route(sched.RouteConfig{})
		busy, _ := r.open(rt, 0, 0, nil)
		other, _ := r.open(rt, 1, 0, nil)
		for next := int64(0); !busy.Full() && next < 2000; next += 10 {
			add(busy, keyed(next, 1000, distinct(10)...))
		}
		add(other, keyed(0, 1000, "a"))
		peak := busy.Status().Bytes
		if peak < budget/4 || peak > budget/2 || other.Full() || r.flows.Load() != 1 {
			t.Fatalf("paused at %d bytes after %d signals; the other is full: %v", peak, r.flows.Load(), other.Full())
		}
		for busy.Full() {
			r.succeed(r.calls()[0])
		}
		if left := busy.Status().Bytes; left > peak/2 || left < peak/4 || r.flows.Load() != 2 {
			t.Errorf("resumed at %d of %d bytes after %d signals", left, peak, r.flows.Load())
		}
	})
}

func TestFetchedRecordsAreRefusedOnlyWhileTheBufferIsOverdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 64<<10)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		add(p, keyed(0, 39<<10, "a", "b", "c"))
		if r.succeed(r.expect("t/0@0")[0]); !p.Overdrawn() {
			t.Fatal("there is room with 80 kB in a buffer of 64")
		}
		if r.succeed(r.expect("t/0@1")[0]); p.Overdrawn() || !p.Full() {
			t.Error("with 40 kB in a buffer of 64, the partition should be full and still take what was fetched")
		}
	})
}

func TestCheckpointSurvivesAChangeOfOrdering(t *testing.T) {
	for _, ordering := range []sched.Ordering{sched.ByPartition, sched.Unordered} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 1, 1<<20)
			old := &checkpoint.Checkpoint{Horizon: 5, Runs: []checkpoint.Run{{From: 2, To: 3}}}
			old.HoldKey(checkpoint.Hash([]byte("a")), 0)
			p, _ := r.open(r.route(sched.RouteConfig{Ordering: ordering}), 0, 0, old)
			add(p, keyed(0, 1, "a", "b", "c", "a", "b", "b"))
			for _, next := range []string{"t/0@0", "t/0@2", "t/0@3", "t/0@5"} {
				r.succeed(r.expect(next)[0])
			}
		})
	}
}

// Unlike the model, this lets workers, the source and the committer race.
func TestProgressIsOneInstantWhileWorkersRun(t *testing.T) {
	const n = 100_000
	records := keyed(0, 1, repeated(n/50, distinct(50)...)...)
	var tries [n]atomic.Int32
	finished := func(offset int64) bool { return tries[offset].Load() > int32(offset%3) }
	s := sched.New(sched.Config{Concurrency: 8, Budget: 64 << 20, OnFlow: func() {}})
	s.Start()
	defer s.Close()
	p, _ := s.Route(sched.RouteConfig{MaxRecords: 1, Run: func(call *sched.Call) sched.Outcome {
		r := call.Records[0]
		tries[r.Offset].Add(1)
		return sched.Outcome{AllDone: finished(r.Offset)}
	}}).Open(t.Context(), sched.Name{}, 0, nil)
	defer p.Close()
	checked := int64(0)
	for fetch := range slices.Chunk(records, 500) {
		add(p, fetch)
		for end := fetch[len(fetch)-1].Offset + 1; checked < end; {
			progress := p.Progress()
			if i := slices.IndexFunc(records[checked:progress.Horizon], func(r sched.Input) bool {
				return !finished(r.Offset) && progress.Done(r.Offset, checkpoint.Hash(r.Key))
			}); i >= 0 {
				t.Fatalf("offset %d is unfinished, and progress is %+v", checked+int64(i), progress)
			}
			checked = progress.Offset()
		}
	}
}
