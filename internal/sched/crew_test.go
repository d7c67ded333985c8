package sched

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// No time passes in the bubble while calls run, so they all count as tiny.
func TestCallThatBlocksAmongQuickOnesHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const records, blocker = 40_000, 30_000
		s := New(2, 64<<20, func() {})
		var done atomic.Int64
		release := make(chan struct{})
		rt := s.Route(RouteConfig{MaxRecords: 1, Run: func(call *Call) {
			if call.Records[0].Offset == blocker {
				<-release
			}
			call.Records[0].Done = true
			done.Add(1)
		}})
		s.Start()
		p, _ := rt.Open(context.Background(), 0, 0, nil)
		rt.SetPaused(true)
		for i := range records {
			p.Add([]*kgo.Record{{Key: fmt.Append(nil, i), Offset: int64(i)}})
		}
		rt.SetPaused(false)
		synctest.Wait()
		if n := done.Load(); n > blocker+2*crewRun {
			t.Errorf("%d records were done at once, so no crew of one had formed", n)
		}
		time.Sleep(2 * crewCheck)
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
