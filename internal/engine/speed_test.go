package engine_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/engine"
)

// The path runs from a fetched record to the end of its call.
func BenchmarkRecordPath(b *testing.B) {
	const perFetch = 10_000
	handled := make(chan struct{})
	r := onRealClock(b, engine.Config{}, func(_ context.Context, m rigMessage) error {
		if m.Offset%perFetch == perFetch-1 {
			handled <- struct{}{}
		}
		return nil
	})
	records := make([]*kgo.Record, perFetch)
	for i := range records {
		records[i] = &kgo.Record{Key: fmt.Append(nil, "key-", i), Value: make([]byte, 100), Offset: int64(i - perFetch)}
	}
	for b.Loop() {
		for _, record := range records {
			record.Offset += perFetch
		}
		r.feed(rigTopic.Name(), records)
		<-handled
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*perFetch), "ns/record")
}
