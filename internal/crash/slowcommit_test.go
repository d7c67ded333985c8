package crash

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/sched"
)

func TestSlowCommitsShortenTheRunOfOneRecordAtATime(t *testing.T) {
	for commitTakes, want := range map[time.Duration]int64{time.Millisecond: 2500, 100 * time.Millisecond: 25} {
		synctest.Test(t, func(t *testing.T) {
			alone, name := false, sched.Name{Topic: "t"}
			w := New(Config{
				Commit:   func(context.Context) error { time.Sleep(commitTakes); return nil },
				SetAlone: func(on bool) { alone = on },
				Round:    mostSuspects, Log: slog.New(slog.DiscardHandler),
			})
			w.Open(name, (&evidence{running: true, crashes: 1, waiting: 1000}).encode())
			var ran int64
			for ; alone && ran < 10_000; ran++ {
				w.mu.Lock()
				w.parts[name].reached++ // each record's key starts to wait
				w.approach(w.parts[name])
				leave, _ := w.enterAlone(t.Context(), name, ran, true)
				w.mu.Unlock()
				time.Sleep(time.Minute) // the handler's own time does not count
				leave()
			}
			if ran != want {
				t.Errorf("with commits of %v, %d records ran alone, want %d", commitTakes, ran, want)
			}
		})
	}
}
