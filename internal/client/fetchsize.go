package client

import (
	"sync/atomic"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// MaxPartitionFetch must not change while a client runs: a fetch session keeps
	// a partition's old limit until that partition next returns records.
	MaxPartitionFetch = 1 << 20

	worstCompression = 4096
	smallFetch       = 128 << 10
	maxFetch         = 32 << 20
	decodedRecord    = int64(unsafe.Sizeof(kgo.Record{})) + 8
)

// FetchSize adapts the size of fetches, which brokers count in compressed
// bytes, to the memory that they take once decoded.
type FetchSize struct {
	Budget int64 // for one round of decoded fetches

	limit         int64
	wire, decoded atomic.Int64
}

// OnFetchBatchRead implements [kgo.HookFetchBatchRead].
func (f *FetchSize) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	f.Observe(m)
}

// Observe counts a fetched batch.
func (f *FetchSize) Observe(m kgo.FetchBatchMetrics) {
	const batchHeader = 61
	f.wire.Add(int64(m.CompressedBytes) + batchHeader)
	f.decoded.Add(int64(m.UncompressedBytes) + int64(m.NumRecords)*decodedRecord)
}

// Next returns the limit for the next fetch from each of so many brokers, which
// always return at least one whole batch. It assumes the worst until it has seen
// one. Then it shrinks at once, and grows in steps while fetches use it, so that
// a quiet spell does not open it wide. One goroutine calls it.
func (f *FetchSize) Next(brokers int) int32 {
	if wire, decoded := f.wire.Swap(0), f.decoded.Swap(0); wire > 0 {
		fits := float64(f.Budget) / float64(max(brokers, 1)) * float64(wire) / float64(max(decoded, wire))
		f.limit = max(1, min(max(f.limit, 4*wire, smallFetch), int64(min(fits, maxFetch))))
	} else if f.limit == 0 {
		f.limit = max(1, min(f.Budget/worstCompression, smallFetch))
	}
	return int32(f.limit)
}
