// Package packed keeps a record's headers as bytes, which the garbage collector
// need not look into. The form lasts only as long as the process.
package packed

import (
	"encoding/binary"
	"unsafe"

	"github.com/keyweir/keyweir"
)

// AppendHeaders appends, for each header, two lengths, its name and its value. A
// count comes first, unless it is zero.
func AppendHeaders(b []byte, headers keyweir.Headers) []byte {
	if len(headers) > 0 {
		b = binary.LittleEndian.AppendUint32(b, uint32(len(headers)))
	}
	for _, h := range headers {
		b = binary.LittleEndian.AppendUint32(b, uint32(len(h.Key)))
		b = binary.LittleEndian.AppendUint32(b, Length(h.Value))
		b = append(append(b, h.Key...), h.Value...)
	}
	return b
}

// Headers returns what AppendHeaders wrote. The headers share b's bytes.
func Headers(b []byte) keyweir.Headers {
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

// Length returns a field's length as it is packed: -1 for null.
func Length(field []byte) uint32 {
	if field == nil {
		return 1<<32 - 1
	}
	return uint32(len(field))
}
