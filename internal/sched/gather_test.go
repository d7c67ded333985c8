package sched_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/sched"
)

// mendFirstOfTwo parks two failed keys with about 10,000 offsets of backlog. The
// first succeeds after a second, while the second has its own wait.
func mendFirstOfTwo(t *testing.T, secondWaits time.Duration) (*rig, *sched.Partition) {
	r := newRig(t, 4, parkBudget)
	p, _ := r.open(r.route(sched.RouteConfig{}), 0, 0, nil)
	add(p, keyed(0, 1000, "first", "second"))
	calls := r.expect("t/0@0", "t/0@1")
	r.fail(calls[0], time.Second)
	r.fail(calls[1], secondWaits)
	r.flood(p, 2, "first", "second")
	time.Sleep(time.Second)
	r.succeed(r.expect("t/0@0")[0])
	return r, p
}

func TestKeysThatAreMendedTogetherShareOnePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, p := mendFirstOfTwo(t, 2*time.Second)
		if wants, from := r.nextSweep(); wants != nil {
			t.Fatalf("a sweep starts at %d before the second key has been tried", from)
		}
		time.Sleep(time.Second)
		r.succeed(r.expect("t/0@1")[0])
		if wants, from := r.nextSweep(); wants != p || from != 2 {
			t.Fatalf("the sweep starts at %d, want 2", from)
		}
		refill(p, 4, keyed(2, 1, "first", "second"))
		r.expect("t/0@2", "t/0@3")
	})
}

func TestMendedKeyWaitsForOthersOnlyInProportionToItsBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, p := mendFirstOfTwo(t, time.Hour)
		time.Sleep(2 * time.Second)
		if wants, from := r.nextSweep(); wants != p || from != 2 {
			t.Errorf("the sweep starts at %d, want 2", from)
		}
	})
}
