package sched

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// quickRig is a backlog of calls that take no time, as none passes in a bubble while they run.
type quickRig struct {
	*testing.T
	s     *Scheduler
	rt    *Route
	p     *Partition
	calls [quickRecords]atomic.Int32
	keys  int64
	next  int64 // the record that follows the chosen one in its run
}

const quickRecords = 20_000

// withQuickCalls runs the backlog over so many keys. The first call that is in the middle
// of a run goes to inRun, and then is called with its offset once nothing more happens.
func withQuickCalls(t *testing.T, keys int, inRun func(*quickRig, *Call) Outcome, then func(r *quickRig, offset int64)) {
	synctest.Test(t, func(t *testing.T) {
		r := &quickRig{T: t, keys: int64(keys), s: New(Config{Concurrency: 8 * runtime.GOMAXPROCS(0), Budget: 64 << 20, OnFlow: func() {}})}
		var chosen atomic.Int64
		r.rt = r.s.Route(RouteConfig{MaxRecords: 1, ProbeWait: func(int32) time.Duration { return 0 }, Run: func(call *Call) Outcome {
			offset := call.Records[0].Offset
			if before := offset - int64(keys); before >= 0 && r.calls[before].Load() == 0 {
				t.Errorf("record %d ran before record %d of its key", offset, before)
			}
			r.calls[offset].Add(1)
			if chosen.Load() == 0 && r.choose(call) && chosen.CompareAndSwap(0, offset) {
				return inRun(r, call)
			}
			return Outcome{AllDone: true}
		}})
		r.s.Start()
		defer r.s.Close()
		r.p, _ = r.rt.Open(context.Background(), Name{}, 0, nil)
		defer r.p.Close()
		defer r.p.Drain(context.Background())
		r.rt.SetPaused(true)
		r.p.Add(quickRecords, func(i int) Input {
			return Input{Key: fmt.Append(nil, i%keys), Value: make([]byte, 100), Offset: int64(i)}
		})
		r.rt.SetPaused(false)
		synctest.Wait()
		if chosen.Load() == 0 {
			t.Fatal("no worker took a run of calls")
		}
		then(r, chosen.Load())
	})
}

func (r *quickRig) done(progress *checkpoint.Checkpoint, offset int64) bool {
	return progress.Done(offset, checkpoint.Hash(fmt.Append(nil, offset%r.keys)))
}

// choose is true once, of a call that is the second of a longer run.
func (r *quickRig) choose(call *Call) bool {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	for _, w := range r.s.workers {
		if len(w.calls) > 2 && w.calls[1] == call {
			r.next = cmp.Or(r.next, w.calls[2].Records[0].Offset)
			return r.next == w.calls[2].Records[0].Offset
		}
	}
	return false
}

// expectAllRanOnce also expects the commit to be held at this offset, and only by it.
func (r *quickRig) expectAllRanOnce(commit int64) {
	r.Helper()
	time.Sleep(2 * quickCheck)
	synctest.Wait()
	progress := r.p.Progress()
	for offset := range int64(quickRecords) {
		if n, done := r.calls[offset].Load(), r.done(progress, offset); n != 1 || done == (offset == commit) {
			r.Fatalf("record %d ran %d times, and done is %v", offset, n, done)
		}
	}
}

func TestCallThatBlocksAmongQuickOnesHoldsUpNoOther(t *testing.T) {
	withQuickCalls(t, quickRecords, func(r *quickRig, _ *Call) Outcome {
		time.Sleep(time.Second)
		return Outcome{AllDone: true}
	}, func(r *quickRig, offset int64) {
		r.expectAllRanOnce(offset)
		time.Sleep(time.Second)
		r.expectAllRanOnce(-1)
	})
}

func TestCallThatEndsItsGoroutineLeavesTheRestOfItsRunToOthers(t *testing.T) {
	withQuickCalls(t, 100, func(_ *quickRig, call *Call) Outcome {
		call.ReturnOnExit(Outcome{AllDone: true})
		runtime.Goexit()
		return Outcome{}
	}, func(r *quickRig, _ int64) { r.expectAllRanOnce(-1) })
}

func TestNoFurtherCallOfARunBeginsAfterAHaltOrAPause(t *testing.T) {
	for name, stop := range map[string]func(*quickRig){
		"halt":  func(r *quickRig) { r.p.halt() },
		"pause": func(r *quickRig) { r.rt.SetPaused(true) },
	} {
		t.Run(name, func(t *testing.T) {
			withQuickCalls(t, quickRecords, func(r *quickRig, _ *Call) Outcome {
				stop(r)
				return Outcome{AllDone: true}
			}, func(r *quickRig, offset int64) {
				if r.calls[r.next].Load() > 0 {
					t.Errorf("record %d was handled after record %d of its run", r.next, offset)
				}
				progress := r.p.Progress()
				for offset := range int64(quickRecords) {
					if ran := r.calls[offset].Load() > 0; ran != r.done(progress, offset) {
						t.Fatalf("record %d has run: %v, but done is the opposite", offset, ran)
					}
				}
			})
		})
	}
}
