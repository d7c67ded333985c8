package keyweir

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Header is one record header.
type Header = kgo.RecordHeader

// Headers are a record's headers in wire order. A name may repeat.
type Headers []Header

// Get returns the value of the last header with this name.
func (h Headers) Get(name string) (value []byte, ok bool) {
	for _, header := range slices.Backward(h) {
		if header.Key == name {
			return header.Value, true
		}
	}
	return nil, false
}

// With returns a copy of h in which name appears once, with this value.
func (h Headers) With(name string, value []byte) Headers {
	out := make(Headers, 0, len(h)+1)
	for _, header := range h {
		if header.Key != name {
			out = append(out, header)
		}
	}
	return append(out, Header{Key: name, Value: value})
}
