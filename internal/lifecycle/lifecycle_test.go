package lifecycle

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func started(context.Context) error { return nil }

func TestRunsOnce(t *testing.T) {
	var l Lifecycle
	if err := l.Run(t.Context(), time.Second, started, func() {}); err != nil {
		t.Fatal(err)
	}
	if l.Stopping.Err() == nil || l.LeaveEnd.Err() == nil {
		t.Error("a context outlived the run")
	}
	if l.Run(t.Context(), time.Second, started, func() { t.Error("it ran again") }) == nil {
		t.Error("a second run was not refused")
	}
}

func TestOnlyAStopExcusesAFailedStart(t *testing.T) {
	broken := errors.New("no broker")
	stopped, stop := context.WithCancel(t.Context())
	stop()
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	for ctx, want := range map[context.Context]error{t.Context(): broken, expired: broken, stopped: nil} {
		err := new(Lifecycle).Run(ctx, time.Second, func(context.Context) error { return broken }, func() { t.Error("it served") })
		if !errors.Is(err, want) {
			t.Errorf("with %v, Run returned %v, want %v", ctx, err, want)
		}
	}
}

func TestAFailureStartsTheDeadlinesAndIsReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Lifecycle
		first, second := errors.New("first"), errors.New("second")
		err := l.Run(t.Context(), 10*time.Second, started, func() {
			time.Sleep(time.Hour)
			failed := time.Now()
			l.Fail(first)
			l.Fail(second)
			want := []float64{0, 10, 13, 16, 18}
			for i, ctx := range []context.Context{l.Stopping, l.DrainEnd, l.CleanupEnd, l.StoreEnd, l.LeaveEnd} {
				<-ctx.Done()
				if got := time.Since(failed); got.Seconds() != want[i] {
					t.Errorf("context %d ended after %v, want %v s", i, got, want[i])
				}
			}
		})
		if !errors.Is(err, first) || !errors.Is(err, second) || !errors.Is(context.Cause(l.DrainEnd), ErrStopping) {
			t.Errorf("Run returned %v, and the drain ended with %v", err, context.Cause(l.DrainEnd))
		}
	})
}
