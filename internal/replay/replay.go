// Package replay marks a replayed dead letter as meant for one group. The header
// is stored data, and is documented in docs/formats.md.
package replay

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Header names the header. Its value is "1:TOPIC:GROUP". A topic's name has no
// colon, and a group's may.
const Header = "keyweir.replay"

const version = "1:"

// For returns the header of a record that is sent to topic for group alone.
func For(topic, group string) kgo.RecordHeader {
	return kgo.RecordHeader{Key: Header, Value: []byte(version + topic + ":" + group)}
}

// PassOver reports whether r is a replay for another group. A header that names
// another topic was forwarded with the record, and one that cannot be read says
// nothing, so neither causes a skip.
//
// It also removes the header from r, so that a handler cannot forward it.
func PassOver(r *kgo.Record, group string) bool {
	isReplay := func(h kgo.RecordHeader) bool { return h.Key == Header }
	if !slices.ContainsFunc(r.Headers, isReplay) {
		return false
	}
	var value []byte
	for _, h := range r.Headers {
		if isReplay(h) {
			value = h.Value
		}
	}
	r.Headers = slices.DeleteFunc(r.Headers, isReplay)
	meantFor, here := bytes.CutPrefix(value, []byte(version+r.Topic+":"))
	return here && len(meantFor) > 0 && string(meantFor) != group
}
