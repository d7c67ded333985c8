package sched_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/keyweir/keyweir/internal/sched"
)

const fetchRecords = 1000

// pipeline returns a function that adds one fetch of 100-byte records and waits
// until an empty handler has run them all.
func pipeline(tb testing.TB, ordering sched.Ordering, keys, batch int) func() {
	var left sync.WaitGroup
	s := sched.New(sched.Config{Concurrency: 64, Budget: 64 << 20, OnFlow: func() {}})
	s.Start()
	p, next := s.Route(sched.RouteConfig{Ordering: ordering, MaxRecords: batch, MaxBytes: 1 << 20, Run: func(call *sched.Call) sched.Outcome {
		left.Add(-len(call.Records))
		return sched.Outcome{AllDone: true}
	}}).Open(tb.Context(), sched.Name{}, 0, nil)
	tb.Cleanup(func() {
		p.Close()
		s.Close()
	})
	records := keyed(0, 100, repeated(fetchRecords/keys, distinct(keys)...)...)
	return func() {
		for i := range records {
			records[i].Offset = next
			next++
		}
		left.Add(len(records))
		add(p, records)
		left.Wait()
	}
}

func TestTenSmallRecordsShareAnAllocation(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector's run is a short one, and the detector adds allocations")
	}
	for _, ordering := range []sched.Ordering{sched.ByKey, sched.ByPartition, sched.Unordered} {
		for _, batch := range []int{1, 100} {
			if each := testing.AllocsPerRun(50, pipeline(t, ordering, 100, batch)) / fetchRecords; each > 0.1 {
				t.Errorf("ordering %d, batches of %d: %.3f allocations a record, want at most 0.1", ordering, batch, each)
			}
		}
	}
}

func BenchmarkAddRunFinish(b *testing.B) {
	for _, c := range []struct{ keys, batch int }{{1000, 1}, {10, 1}, {1, 1}, {1000, 100}} {
		b.Run(fmt.Sprintf("keys=%d/batch=%d", c.keys, c.batch), func(b *testing.B) {
			fetch := pipeline(b, sched.ByKey, c.keys, c.batch)
			b.ReportAllocs()
			for b.Loop() {
				fetch()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*fetchRecords), "ns/record")
		})
	}
}
