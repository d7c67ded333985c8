package main

import (
	"sync"
	"time"

	"github.com/keyweir/keyweir/rebalance"
)

// timeline notes who owned each partition, and when its calls started.
type timeline struct {
	mu       sync.Mutex // guards the fields below
	owners   [partitions][]mark
	calls    [partitions][]mark
	from, to time.Time
}

type mark struct {
	at     time.Time
	member rune // 0 for nobody
}

// owner returns who owned the partition at a time. Hold mu.
func (t *timeline) owner(partition int, at time.Time) (member rune) {
	for _, m := range t.owners[partition] {
		if !m.at.After(at) {
			member = m.member
		}
	}
	return member
}

func (t *timeline) gained(member rune, gained []rebalance.Partition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range gained {
		t.owners[p.Index] = append(t.owners[p.Index], mark{time.Now(), member})
	}
}

func (t *timeline) gaveUp(member rune, gone []rebalance.Partition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range gone {
		if now := time.Now(); t.owner(int(p.Index), now) == member {
			t.owners[p.Index] = append(t.owners[p.Index], mark{at: now})
		}
	}
}

func (t *timeline) started(member rune, partition int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls[partition] = append(t.calls[partition], mark{time.Now(), member})
}

// sharedBy reports whether every partition has an owner, and there are n owners.
func (t *timeline) sharedBy(n int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	owners := map[rune]bool{}
	for p := range partitions {
		owners[t.owner(p, time.Now())] = true
	}
	return !owners[0] && len(owners) == n
}

// begin opens the stretch that is drawn, with a lead of what came before.
func (t *timeline) begin(lead time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.from = time.Now().Add(-lead)
}

func (t *timeline) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.to = time.Now()
}

func (t *timeline) covers(m mark) bool { return !m.at.Before(t.from) && m.at.Before(t.to) }

// leastPause is well above the usual gap between a partition's calls.
const leastPause = 50 * time.Millisecond

// pauses returns the sum and the longest of the times in which the partition
// started no call. Hold mu.
func (t *timeline) pauses(partition int) (sum, longest time.Duration) {
	last := t.from
	gapTo := func(at time.Time) {
		if gap := at.Sub(last); gap >= leastPause {
			sum, longest = sum+gap, max(longest, gap)
		}
		last = at
	}
	for _, call := range t.calls[partition] {
		if t.covers(call) {
			gapTo(call.at)
		}
	}
	gapTo(t.to)
	return sum, longest
}
