package engine_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

func TestKeylessRecordsAreNotAHotKeyWhenUnordered(t *testing.T) {
	for ordering, hot := range map[sched.Ordering]bool{sched.ByKey: true, sched.Unordered: false} {
		r := onRealClock(t, engine.Config{Ordering: ordering}, func(context.Context, rigMessage) error { return nil })
		for offset := range int64(100) {
			r.feed(rigTopic.Name(), []*kgo.Record{{Offset: offset}})
		}
		if share := r.routes[rigTopic.Name()].Keys.HottestShare(); (share >= 0.5) != hot {
			t.Errorf("with ordering %d, records with no key have a hottest share of %v", ordering, share)
		}
	}
}

// The path runs from a fetched record to the end of its call. The test is not
// parallel, because it counts the whole process's allocations.
func TestRecordPathStaysWithinItsAllocationBudget(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector's run is a short one, and the detector makes pools allocate")
	}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	unsampled := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample()))
	for name, c := range map[string]struct {
		cluster keyweir.Cluster
		headers []kgo.RecordHeader
		budget  float64
	}{
		"no SDK":                {budget: 1},                                                                     // the key's string
		"no SDK, other headers": {headers: []kgo.RecordHeader{{Key: "type", Value: []byte("order")}}, budget: 2}, // and the headers' slice
		"metrics":               {cluster: keyweir.Cluster{MeterProvider: meters}, budget: 1},
		"metrics and traces":    {cluster: keyweir.Cluster{MeterProvider: meters, TracerProvider: unsampled}, budget: 5},
	} {
		t.Run(name, func(t *testing.T) {
			const perFetch, fetches = 1000, 20
			var handled sync.WaitGroup
			r := onRealClock(t, engine.Config{Cluster: c.cluster}, func(context.Context, rigMessage) error {
				handled.Done()
				return nil
			})
			records := make([]*kgo.Record, perFetch*(fetches+1))
			for i := range records {
				records[i] = &kgo.Record{Key: fmt.Append(nil, "key-", i%100), Value: []byte("v"), Headers: c.headers, Offset: int64(i)}
			}
			var before, after runtime.MemStats
			for i := range fetches + 1 {
				if i == 1 { // the first fetch starts the workers
					runtime.ReadMemStats(&before)
				}
				handled.Add(perFetch)
				r.feed(rigTopic.Name(), records[i*perFetch:][:perFetch])
				handled.Wait()
			}
			runtime.ReadMemStats(&after)
			const shared = 0.3 // what a fetch, or a key's queue, costs once for many records
			if got := float64(after.Mallocs-before.Mallocs) / (perFetch * fetches); got > c.budget+shared {
				t.Errorf("%.2f allocations for each record, want %v", got, c.budget)
			} else {
				t.Logf("%.2f allocations for each record", got)
			}
		})
	}
}
