package crash

import (
	"context"
	"log/slog"
	"testing"

	"github.com/keyweir/keyweir/internal/sched"
)

func TestRecordsRunInParallelOnceTheLastCrashIsExplained(t *testing.T) {
	const culprit = 7
	for what, c := range map[string]struct {
		last      evidence
		wantAlone bool
	}{
		"it caused the last crash":     {evidence{running: true, crashes: 3, alone: culprit + 1, deaths: []int64{culprit}}, false},
		"another crash has come since": {evidence{running: true, crashes: 4, deaths: []int64{culprit, culprit}}, true},
	} {
		w := New(Config{Commit: func(context.Context) error { return nil }, SetAlone: func(bool) {}, Round: 8, Log: slog.New(slog.DiscardHandler)})
		name := sched.Name{Topic: "t"}
		w.Open(name, c.last.encode())
		w.Open(sched.Name{Topic: "t", Index: 1}, (&evidence{running: true, crashes: c.last.crashes}).encode())
		before := w.OneAtATime()
		w.mu.Lock()
		w.enterAlone(t.Context(), name, culprit, true)
		w.mu.Unlock()
		if after := w.OneAtATime(); !before || after != c.wantAlone {
			t.Errorf("%s: one at a time is %t before the culprit and %t after it, want true and %t", what, before, after, c.wantAlone)
		}
	}
}
