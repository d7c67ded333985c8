package fetch

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
)

const (
	smallFetch    = 128 << 10
	decodedRecord = int64(unsafe.Sizeof(kgo.Record{})) + 8
)

// Size adapts the size of fetches, which brokers count in compressed
// bytes, to the memory that they take once decoded.
type Size struct {
	Budget int64 // for one round of decoded fetches

	limit         int64
	wire, decoded atomic.Int64
}

// OnFetchBatchRead implements [kgo.HookFetchBatchRead].
func (f *Size) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	f.Observe(m)
}

// Observe counts a fetched batch.
func (f *Size) Observe(m kgo.FetchBatchMetrics) {
	const batchHeader = 61
	f.wire.Add(int64(m.CompressedBytes) + batchHeader)
	f.decoded.Add(int64(m.UncompressedBytes) + int64(m.NumRecords)*decodedRecord)
}

// Next returns the limit for the next fetch from each of so many brokers, which
// always return at least one whole batch. It shrinks at once, and grows in steps while
// fetches use it, so that a quiet spell does not open it wide. One goroutine calls it.
//
// franz-go holds each partition's limit to this one, and a fetch session keeps that until
// the partition next returns records. So the first limit has room for a usual batch.
func (f *Size) Next(brokers int) int32 {
	if wire, decoded := f.wire.Swap(0), f.decoded.Swap(0); wire > 0 {
		fits := float64(f.Budget) / float64(max(brokers, 1)) * float64(wire) / float64(max(decoded, wire))
		f.limit = max(1, min(max(f.limit, 4*wire, smallFetch), int64(min(fits, client.MaxFetch))))
	} else if f.limit == 0 {
		f.limit = max(1, min(f.Budget/16, smallFetch))
	}
	return int32(f.limit)
}

// errOverBudget is not a fault of the batch, which is fetched again.
var errOverBudget = errors.New("this round of fetches has used up its memory")

// decompressor refuses further batches once a round has decoded to twice its
// budget. The size of the next fetch adapts only afterwards, and by then a sudden
// rise in compression could have taken gigabytes. franz-go keeps the batches
// before a refused one, and goes on from there.
type decompressor struct {
	size  *Size
	inner kgo.Decompressor
}

func (d decompressor) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.size.decoded.Load() > 2*d.size.Budget {
		return nil, errOverBudget
	}
	return d.inner.Decompress(src, codec)
}

// wrap returns the decompressor that cl uses, limited.
func (f *Size) wrap(cl *kgo.Client) kgo.Decompressor {
	inner, _ := cl.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	return decompressor{f, inner}
}
