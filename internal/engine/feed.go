package engine

import (
	"context"
	"encoding/binary"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/fetch"
	"github.com/keyweir/keyweir/internal/sched"
)

// Add gives a partition its next records, and is through with them when it returns.
func (rt *Route) Add(p *sched.Partition, records []*kgo.Record) {
	p.Add(len(records), inputs(records))
	// Keys are sampled as they arrive. By the time they are handled, a hot key is
	// held back to the pace of its handler.
	rt.Keys.Add(records...)
	for _, r := range records {
		r.Recycle()
	}
}

// Push gives a partition a record that is only lent.
func (rt *Route) Push(p *sched.Partition, r *kgo.Record, ticket sched.Ticket, tries sched.Tries) {
	rt.Keys.Add(r)
	p.Push(inputs([]*kgo.Record{r})(0), ticket, tries)
}

// NextWant waits until parked keys need records read back.
func (e *Engine) NextWant(ctx context.Context) (fetch.Want, error) {
	p, from, err := e.NextSweep(ctx)
	if err != nil {
		return fetch.Want{}, err
	}
	deliver := func(next int64, records []*kgo.Record) { p.Refill(next, len(records), inputs(records)) }
	return fetch.Want{Partition: fetch.Partition(p.Name), From: from, Deliver: deliver}, nil
}

// inputs reads records for the scheduler. Each input is good until the next is read.
func inputs(records []*kgo.Record) func(int) sched.Input {
	var scratch []byte
	return func(i int) sched.Input {
		r := records[i]
		var headers []byte
		if len(r.Headers) > 0 {
			scratch = packHeaders(scratch[:0], r.Headers)
			headers = scratch
		}
		return sched.Input{
			Offset: r.Offset, Millis: r.Timestamp.UnixMilli(), Epoch: r.LeaderEpoch, Marker: r.Attrs.IsControl(),
			Key: r.Key, Value: r.Value, Headers: headers,
		}
	}
}

// packHeaders writes a count, and for each header two lengths, its name and its value.
// A null value has the length -1.
func packHeaders(b []byte, headers []kgo.RecordHeader) []byte {
	b = binary.LittleEndian.AppendUint32(b, uint32(len(headers)))
	for _, h := range headers {
		valueLen := int32(len(h.Value))
		if h.Value == nil {
			valueLen = -1
		}
		b = binary.LittleEndian.AppendUint32(b, uint32(len(h.Key)))
		b = binary.LittleEndian.AppendUint32(b, uint32(valueLen))
		b = append(append(b, h.Key...), h.Value...)
	}
	return b
}

// Headers returns a record's headers, which share its bytes.
func Headers(r *sched.Record) keyweir.Headers { return unpackHeaders(r.Headers()) }

func unpackHeaders(b []byte) keyweir.Headers {
	if len(b) == 0 {
		return nil
	}
	headers := make(keyweir.Headers, binary.LittleEndian.Uint32(b))
	b = b[4:]
	for i := range headers {
		nameLen, valueLen := int(binary.LittleEndian.Uint32(b)), int(int32(binary.LittleEndian.Uint32(b[4:])))
		// No slice that is handed out covers the name, so its bytes cannot change.
		headers[i].Key, b = unsafe.String(unsafe.SliceData(b[8:]), nameLen), b[8+nameLen:]
		if valueLen >= 0 {
			headers[i].Value, b = b[:valueLen:valueLen], b[valueLen:]
		}
	}
	return headers
}
