package sched

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// No time passes in the bubble while calls run, so they all count as tiny.
func TestCallThatBlocksAmongQuickOnesHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const records, blocker = 40_000, 30_000
		s := New(Config{Concurrency: 2, Budget: 64 << 20, OnFlow: func() {}})
		var done atomic.Int64
		release := make(chan struct{})
		rt := s.Route(RouteConfig{MaxRecords: 1, Run: func(call *Call) Outcome {
			if call.Records[0].Offset == blocker {
				<-release
			}
			done.Add(1)
			return Outcome{AllDone: true}
		}})
		s.Start()
		p, _ := rt.Open(context.Background(), Name{}, 0, nil)
		rt.SetPaused(true)
		for i := range records {
			p.Add(1, func(int) Input { return Input{Key: fmt.Append(nil, i), Offset: int64(i)} })
		}
		rt.SetPaused(false)
		synctest.Wait()
		if n := done.Load(); n > blocker+2*timeEvery {
			t.Errorf("%d records were done at once, so the scheduler had not cut down to one worker", n)
		}
		time.Sleep(2 * quickCheck)
		synctest.Wait()
		if n := done.Load(); n != records-1 {
			t.Errorf("%d of %d records are done while one call blocks", n, records)
		}
		close(release)
		p.Drain(context.Background())
		p.Close()
		s.Close()
	})
}
