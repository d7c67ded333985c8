package output

import (
	"encoding/binary"
	"slices"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/outgoing"
	"github.com/keyweir/keyweir/internal/packed"
)

// Records are the outputs of one consumed record, in order. Tens of thousands can
// wait for a transaction, so they are packed into bytes that hold no pointers.
type Records struct {
	Origin Origin // needed only for a transaction

	data  []byte
	count int
}

const (
	// A packed record starts with its timestamp in 8 bytes, and the lengths of its
	// topic, key, value and headers in 4 each. Each is -1 for none.
	prefixSize = 24
	// perRecord is about what a record takes besides its bytes, here and in franz-go.
	perRecord = 232
)

// Add appends a copy of r, whose timestamp [outgoing.Check] must accept.
func (rs *Records) Add(r *kgo.Record) {
	le, nanos := binary.LittleEndian, int64(-1)
	if !r.Timestamp.IsZero() {
		nanos = r.Timestamp.UnixNano()
	}
	headerLengths := min(len(r.Headers), 1)*4 + len(r.Headers)*8
	b := slices.Grow(rs.data, prefixSize+len(r.Topic)+outgoing.Size(r)+headerLengths)
	b = le.AppendUint64(b, uint64(nanos))
	b = le.AppendUint32(b, uint32(len(r.Topic)))
	b = le.AppendUint32(b, packed.Length(r.Key))
	b = le.AppendUint32(b, packed.Length(r.Value))
	b = le.AppendUint32(b, uint32(outgoing.Size(r)-len(r.Key)-len(r.Value)+headerLengths))
	b = append(append(append(b, r.Topic...), r.Key...), r.Value...)
	rs.data, rs.count = packed.AppendHeaders(b, r.Headers), rs.count+1
}

// Join appends copies of more.
func (rs *Records) Join(more *Records) {
	rs.data, rs.count = append(rs.data, more.data...), rs.count+more.count
}

// Len returns how many records there are.
func (rs *Records) Len() int { return rs.count }

// Size returns about how much memory the records take.
func (rs *Records) Size() int64 { return int64(cap(rs.data) + rs.count*perRecord) }

// Unpack returns new records each time, since a client changes those that it is
// given. They share the packed bytes.
func (rs *Records) Unpack() []kgo.Record {
	le, b, list := binary.LittleEndian, rs.data, make([]kgo.Record, rs.count)
	next := func(length []byte) (field []byte) {
		if n := int32(le.Uint32(length)); n >= 0 {
			field, b = b[:n:n], b[n:]
		}
		return field
	}
	for i := range list {
		r, prefix := &list[i], b[:prefixSize]
		b = b[prefixSize:]
		topic := next(prefix[8:])
		r.Topic = unsafe.String(unsafe.SliceData(topic), len(topic)) // no slice that is handed out covers it
		r.Key = next(prefix[12:])
		r.Value = next(prefix[16:])
		r.Headers = packed.Headers(next(prefix[20:]))
		if nanos := int64(le.Uint64(prefix)); nanos >= 0 {
			r.Timestamp = time.Unix(0, nanos)
		}
	}
	return list
}

func totalSize(outputs []*Records) (bytes int64) {
	for _, rs := range outputs {
		bytes += rs.Size()
	}
	return bytes
}
