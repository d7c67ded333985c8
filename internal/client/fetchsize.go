package client

import (
	"sync/atomic"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// A first fetch with these limits gets one batch, which a broker always
	// returns whole. Until one has been seen, any size could decode to thousands
	// of times as much. The partition's limit does the limiting while it is small,
	// because kfake leaves aborted transactions unmarked in a fetch that the total
	// cuts short.
	FirstFetch, FirstPartitionFetch = 256 << 10, 1

	maxFetch          = 32 << 20
	maxPartitionFetch = 1 << 20
	decodedRecord     = int64(unsafe.Sizeof(kgo.Record{})) + 8
)

// FetchSize adapts the size of fetches, which brokers count in compressed
// bytes, to the memory that they take once decoded.
type FetchSize struct {
	Budget int64 // for one round of decoded fetches

	step, fits    int64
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

// Next returns the limits for the next fetch from each of so many brokers. They
// shrink at once, and grow step by step while fetches use them, so that a quiet
// spell does not open them wide. One goroutine calls it.
func (f *FetchSize) Next(brokers int) (total, partition int32) {
	if wire, decoded := f.wire.Swap(0), f.decoded.Swap(0); wire > 0 {
		fits := float64(f.Budget) / float64(max(brokers, 1)) * float64(wire) / float64(max(decoded, wire))
		f.fits = int64(max(1, min(fits, maxFetch)))
		f.step = min(max(f.step, 4*wire), f.fits)
	}
	if f.fits == 0 {
		return FirstFetch, FirstPartitionFetch
	}
	return int32(min(f.fits, max(f.step, FirstFetch))), int32(min(f.step, maxPartitionFetch))
}
