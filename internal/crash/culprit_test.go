package crash

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/sched"
)

func TestRecordsRunInParallelOnceTheLastCrashIsExplained(t *testing.T) {
	const culprit = 7
	for what, c := range map[string]struct {
		last      evidence
		wantAlone bool
	}{
		"it caused the last crash":     {evidence{running: true, crashes: 3, alone: culprit + 1, losses: []loss{{offset: culprit}}}, false},
		"another crash has come since": {evidence{running: true, crashes: 4, losses: []loss{{offset: culprit}, {offset: culprit}}}, true},
	} {
		w := New(Config{
			Commit: func(context.Context) error { return nil }, SetAlone: func(bool) {}, Round: 8, Log: slog.New(slog.DiscardHandler),
		})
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

func TestFewerRecordsRunAloneIfCallsAreSlow(t *testing.T) {
	for callTakes, want := range map[time.Duration]int64{time.Millisecond: 512, 250 * time.Millisecond: 256, time.Minute: 128} {
		synctest.Test(t, func(t *testing.T) {
			w := New(Config{
				Commit: func(context.Context) error { return nil }, SetAlone: func(bool) {},
				Round: 512, MostTurns: 4, Log: slog.New(slog.DiscardHandler),
			})
			name := sched.Name{Topic: "t"}
			w.Open(name, (&evidence{running: true, crashes: 1}).encode())
			var ran int64
			for ; w.OneAtATime() && ran < 10_000; ran++ {
				w.mu.Lock()
				leave, _ := w.enterAlone(t.Context(), name, ran, true)
				w.mu.Unlock()
				time.Sleep(callTakes)
				leave()
			}
			if ran != want {
				t.Errorf("with calls of %v, %d records ran alone, want %d", callTakes, ran, want)
			}
		})
	}
}
