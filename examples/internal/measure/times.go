package measure

import (
	"slices"
	"sync"
	"time"
)

// Times collects durations. It is safe for concurrent use, and its zero value
// is ready.
type Times struct {
	mu  sync.Mutex // guards all
	all []time.Duration
}

// Add notes one duration.
func (t *Times) Add(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all = append(t.all, d)
}

// Percentile returns the least duration that p percent of them do not exceed,
// or 0 if there are none. It takes p from 1 to 100.
func (t *Times) Percentile(p int) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.all) == 0 {
		return 0
	}
	slices.Sort(t.all)
	return t.all[(len(t.all)*p+99)/100-1]
}
