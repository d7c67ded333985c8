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
	bySize [4 * bits.UintSize]sync.Pool // by sizeClass
}

// sizeClass rounds n up by a quarter at most, because the garbage collector also
// looks through the room that is not used.
func sizeClass(n int) (class, capacity int) {
	last := max(n, 1) - 1
	shift := max(bits.Len(uint(last))-3, 0)
	return 4*shift + last>>shift, (last>>shift + 1) << shift
}

// GetRecords returns room for n records.
func (p *recordPool) GetRecords(n int) []kgo.Record {
	class, capacity := sizeClass(n)
	if records, ok := p.bySize[class].Get().(*[]kgo.Record); ok {
		return *records
	}
	return make([]kgo.Record, 0, capacity)
}

// PutRecords takes back a slice from GetRecords.
func (p *recordPool) PutRecords(records []kgo.Record) {
	class, _ := sizeClass(cap(records))
	p.bySize[class].Put(new(records[:0]))
}
