package sched_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/sched"
)

const parkBudget = 1 << 20

// flood adds rounds of the keys until the partition is full or has been given
// ten times the budget, and returns the next offset.
func (r *rig) flood(p *sched.Partition, next int64, keys ...string) int64 {
	for end := next + 10*parkBudget/1000; next < end && !p.Full(); next += int64(len(keys)) {
		p.Add(keyed(next, 1000, keys...))
		synctest.Wait()
	}
	return next
}

func TestSixteenStuckKeysAreParkedWithoutAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64, parkBudget)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		next := r.flood(p, 0, distinct(16)...)
		p.Add(keyed(next, 1, "healthy"))
		if calls, status := r.calls(), p.Status(); len(calls) != 17 || status.Parked != 16 || r.flows.Load() != 0 {
			t.Errorf("%d calls run after %d pauses and resumptions, with status %+v", len(calls), r.flows.Load(), status)
		}
	})
}

func TestSeventeenthStuckKeyPausesOnlyItsPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64, parkBudget)
		rt := r.route(sched.RouteConfig{})
		p, _ := r.open(rt, 0, 0, nil)
		other, _ := r.open(rt, 1, 0, nil)
		r.flood(p, r.flood(p, 0, distinct(16)...), "one more")
		r.flood(other, 0, "stuck")
		time.Sleep(time.Second)
		if !p.Full() || p.Status().Parked != 16 || other.Full() || other.Status().Parked != 1 {
			t.Errorf("full: %v and %v, with status %+v and %+v", p.Full(), other.Full(), p.Status(), other.Status())
		}
	})
}

func TestNothingIsParkedWithoutAnIdleWorkerOrWithoutKeyOrder(t *testing.T) {
	for workers, ordering := range map[int]sched.Ordering{1: sched.ByKey, 4: sched.ByPartition} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, workers, parkBudget)
			p, _ := r.open(r.route(sched.RouteConfig{Ordering: ordering}), 0, 0, nil)
			r.flood(p, 0, "stuck")
			time.Sleep(time.Second)
			if !p.Full() || p.Status().Parked != 0 {
				t.Errorf("with %d workers, full is %v and the status %+v", workers, p.Full(), p.Status())
			}
		})
	}
}

func TestDroppingAParkedKeysRecordsResumesFetchingAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 4, parkBudget)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		next := r.flood(p, 0, "stuck")
		p.Add(keyed(next, 1000, repeated(500, "stuck")...))
		if synctest.Wait(); p.Full() {
			t.Errorf("the partition is paused while it holds %d of %d bytes", p.Status().Bytes, parkBudget)
		}
	})
}

func TestParkedKeyWithAnEmptyChainHoldsTheCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 4, parkBudget)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		next := r.flood(p, 0, "stuck")
		p.Add(keyed(next, 1, "healthy"))
		for _, c := range r.expect("t/0@0", fmt.Sprint("t/0@", next)) {
			r.succeed(c)
		}
		progress := p.Progress()
		if progress.Offset() != 1 || progress.Done(next-1, checkpoint.Hash([]byte("stuck"))) || !progress.Done(next, checkpoint.Hash([]byte("healthy"))) {
			t.Errorf("progress is %+v, want the stuck key unfinished from 1 and the other done", progress)
		}
	})
}

func TestRefillServesAKeyOnlyFromAtOrBeforeItsCursor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 4, parkBudget)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		r.flood(p, 0, "stuck")
		r.succeed(r.expect("t/0@0")[0])
		p.Refill(2, 4, keyed(2, 1, "stuck", "stuck"))
		r.expect()
		p.Refill(0, 2, keyed(0, 1, "stuck", "stuck"))
		r.succeed(r.expect("t/0@1")[0])
		if want, ok := r.hungry(); !ok || want.From != 2 {
			t.Errorf("the key wants %+v, want offset 2", want)
		}
	})
}
