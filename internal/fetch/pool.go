package fetch

import (
	"math/bits"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// recordPool reuses the structs of fetched records, which are otherwise most of
// the garbage that consuming makes. It implements [kgo.PoolRecords]; the records
// come back through [kgo.Record.Recycle].
type recordPool struct {
	bySize [bits.UintSize + 1]sync.Pool // by the power of two of their capacity
}

// GetRecords returns room for n records.
func (p *recordPool) GetRecords(n int) []kgo.Record {
	class := bits.Len(uint(max(n, 1) - 1))
	if records, ok := p.bySize[class].Get().(*[]kgo.Record); ok {
		return *records
	}
	return make([]kgo.Record, 0, 1<<class)
}

// PutRecords takes back a slice from GetRecords.
func (p *recordPool) PutRecords(records []kgo.Record) {
	records = records[:0]
	p.bySize[bits.Len(uint(cap(records)))-1].Put(&records)
}
