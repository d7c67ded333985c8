package crash

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/sched"
)

func TestParkedKeysGoSecondOnlyAfterRepeatedCrashes(t *testing.T) {
	for crashes, want := range map[int64]time.Duration{1: 0, 2: headStart} {
		synctest.Test(t, func(t *testing.T) {
			w := New(Config{Commit: func(context.Context) error { return nil }, SetAlone: func(bool) {}, Round: 8, Log: slog.New(slog.DiscardHandler)})
			w.Open(sched.Name{Topic: "t"}, (&evidence{running: true, crashes: crashes - 1}).encode())
			began := time.Now()
			w.BeforeSweep(t.Context())
			w.BeforeSweep(t.Context())
			if got := time.Since(began); got != want {
				t.Errorf("after %d crashes, sweeps waited %v, want %v", crashes, got, want)
			}
		})
	}
}
