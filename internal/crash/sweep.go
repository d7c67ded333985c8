package crash

import (
	"context"
	"time"
)

// headStart is how long parked keys wait after the start of each other call, until the mode is normal.
const headStart = 2 * time.Second

// BeforeSweep keeps parked keys back while other records run after repeated crashes. Their
// records and the others come by two readers, and if those raced, each owner would
// meet a culprit at another point than the one where the last owner died.
func (w *Watch) BeforeSweep(ctx context.Context) {
	for ctx.Err() == nil && w.keepsSweepsBack() {
		select {
		case <-ctx.Done():
		case <-time.After(headStart / 20):
		}
	}
}

func (w *Watch) extendHeadStart() {
	if !w.sweepsFrom.IsZero() && time.Now().Before(w.until) && w.mode != normal {
		w.sweepsFrom = time.Now().Add(headStart)
	}
}

func (w *Watch) keepsSweepsBack() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.sweepsFrom.IsZero():
		return false
	case w.isAlone || len(w.committer) > 0 && time.Now().Before(w.until) || time.Now().Before(w.sweepsFrom):
		return true
	}
	w.sweepsFrom = time.Time{}
	for _, p := range w.parts {
		if p.crashes > 0 {
			w.approach(p) // the culprit may be the first parked record
		}
	}
	return false
}
