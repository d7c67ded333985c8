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
		add(p, keyed(next, 1000, keys...))
		synctest.Wait()
	}
	return next
}

func TestSixteenStuckKeysAreParkedWithoutAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64, parkBudget)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		next := r.flood(p, 0, distinct(16)...)
		add(p, keyed(next, 1, "healthy"))
		if calls, status := r.calls(), p.Status(); len(calls) != 17 || status.Parked != 16 || r.flows.Load() != 0 {
			t.Errorf("%d calls run after %d pauses and resumptions, with status %+v", len(calls), r.flows.Load(), status)
		}
	})
}

// wait makes n keys wait for an hour, from an offset on, for as long as the partition takes them.
func (r *rig) wait(p *sched.Partition, next int64, n int) int64 {
	for end := next + int64(n); next < end && !p.Full(); next++ {
		add(p, keyed(next, 1000, fmt.Sprint("waiting-", next)))
		for _, c := range r.calls() {
			r.fail(c, time.Hour)
		}
	}
	return next
}

func TestKeysWaitUpToTheLimitAndThenPauseOnlyTheirPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64, parkBudget)
		rt := r.route(sched.RouteConfig{})
		p, _ := r.open(rt, 0, 0, nil)
		other, _ := r.open(rt, 1, 0, nil)
		most := sched.MaxWaitingKeys(parkBudget)
		if n := r.wait(p, 0, 2*most); n < int64(most) || n > int64(most)+1 || p.Paused() != sched.TooManyKeys {
			t.Errorf("%d keys of %d were taken, and the pause is %v", n, most, p.Paused())
		}
		if r.wait(other, 0, 100); other.Full() || r.Status(0).Bytes > parkBudget {
			t.Errorf("the other partition is full: %v, and the status is %+v", other.Full(), r.Status(0))
		}
	})
}

func TestDefaultBufferHoldsTwoHundredThousandWaitingKeys(t *testing.T) {
	if most := sched.MaxWaitingKeys(64 << 20); most < 200_000 {
		t.Errorf("it holds %d", most)
	}
}

func TestHotKeyIsNotParkedWithoutAnIdleWorkerOrWithoutKeyOrder(t *testing.T) {
	for workers, ordering := range map[int]sched.Ordering{1: sched.ByKey, 4: sched.ByPartition} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, workers, parkBudget)
			p, _ := r.open(r.route(sched.RouteConfig{Ordering: ordering}), 0, 0, nil)
			r.flood(p, 0, "stuck")
			time.Sleep(time.Second / 2)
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
		add(p, keyed(next, 1000, repeated(500, "stuck")...))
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
		add(p, keyed(next, 1, "healthy"))
		for _, c := range r.expect("t/0@0", fmt.Sprint("t/0@", next)) {
			r.succeed(c)
		}
		progress := p.Progress()
		if progress.Offset() != 1 || progress.Done(next-1, checkpoint.Hash([]byte("stuck"))) || !progress.Done(next, checkpoint.Hash([]byte("healthy"))) {
			t.Errorf("progress is %+v, want the stuck key unfinished from 1 and the other done", progress)
		}
	})
}

func TestSweepReadsFromWhereAParkedKeyLeftOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 4, parkBudget)
		p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
		r.flood(p, 0, "stuck")
		r.succeed(r.expect("t/0@0")[0])
		if wants, from := r.nextSweep(); wants != p || from != 1 {
			t.Fatalf("the sweep starts at %d, want 1", from)
		}
		refill(p, 2, keyed(1, 1, "stuck"))
		r.succeed(r.expect("t/0@1")[0])
		if wants, from := r.nextSweep(); wants != p || from != 2 {
			t.Errorf("the sweep goes on at %d, want 2", from)
		}
	})
}
