package consumer

import (
	"context"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The path runs from a fetched record to the end of its call.
func BenchmarkRecordPath(b *testing.B) {
	const perFetch = 10_000
	handled := make(chan struct{})
	_, owned := brokerless(b, Config{}, func(_ context.Context, m rigMessage) error {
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
		for _, r := range records {
			r.Offset += perFetch
		}
		owned.Add(records)
		<-handled
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*perFetch), "ns/record")
}
