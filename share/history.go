package share

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A copy's last header is stored data, and is documented in docs/formats.md.
const (
	copyHeader  = "keyweir.copy"
	copyVersion = "1:"
)

var errNoCopy = errors.New("the record is no copy for this group")

// history is what a copy says of its record.
type history struct {
	tries      Tries
	deliveries int32
	overruns   int32 // calls that outlasted Config.MaxHold
	stage      stage
	lost       time.Time // when a trial alone began whose member fell silent, until a restart shows that it died
	trial      bool      // whoever gets this copy starts it at once, or replaces it
	due        time.Time // when it may run; for a trial, until when a quiet member waits for it
}

// counts returns the header's numbers that stand for themselves.
func (h *history) counts(r *kgo.Record) map[string]*int32 {
	return map[string]*int32{
		"partition": &r.Partition, "epoch": &r.LeaderEpoch,
		"failed": &h.tries.Failed, "blamed": &h.tries.Blamed, "waits": &h.tries.Waits, "batch": &h.tries.MaxBatch,
		"deliveries": &h.deliveries, "overruns": &h.overruns, "stage": (*int32)(&h.stage),
	}
}

// makeCopy returns the record to write to the group's own topic. It gets the
// present time, so that retention does not take an old one at once.
func makeCopy(group string, r *kgo.Record, h history) *kgo.Record {
	fields := url.Values{"group": {group}, "topic": {r.Topic}}
	set := func(name string, n int64) { fields.Set(name, strconv.FormatInt(n, 10)) }
	set("offset", r.Offset)
	set("timestamp", r.Timestamp.UnixMilli())
	for name, n := range h.counts(r) {
		if *n != 0 {
			set(name, int64(*n))
		}
	}
	if !h.due.IsZero() {
		set("due", h.due.Add(time.Millisecond-1).UnixMilli()) // rounded up, so that it is never early
	}
	if !h.lost.IsZero() {
		set("lost", h.lost.UnixMilli())
	}
	if h.trial {
		set("trial", 1)
	}
	if h.tries.InOutage {
		set("outage", 1)
	}
	header := kgo.RecordHeader{Key: copyHeader, Value: []byte(copyVersion + fields.Encode())}
	return &kgo.Record{Key: r.Key, Value: r.Value, Headers: append(slices.Clip(r.Headers), header)}
}

// readCopy returns the record that a copy stands for.
func readCopy(group string, c *kgo.Record) (*kgo.Record, history, error) {
	last := len(c.Headers) - 1
	if last < 0 || c.Headers[last].Key != copyHeader {
		return nil, history{}, errNoCopy
	}
	text, known := strings.CutPrefix(string(c.Headers[last].Value), copyVersion)
	fields, err := url.ParseQuery(text)
	if !known || err != nil || !fields.Has("group") || !fields.Has("topic") {
		return nil, history{}, fmt.Errorf("its header %s is damaged, or of a later keyweir", copyHeader)
	}
	if fields.Get("group") != group {
		return nil, history{}, errNoCopy
	}
	number := func(name string, bits int) int64 {
		n, bad := strconv.ParseInt(fields.Get(name), 10, bits)
		if bad != nil && fields.Has(name) {
			err = fmt.Errorf("%q in its header %s is no number", name, copyHeader)
		}
		return n
	}
	r := &kgo.Record{
		Key: c.Key, Value: c.Value, Headers: slices.Clone(c.Headers[:last]),
		Topic: fields.Get("topic"), Offset: number("offset", 64), Timestamp: time.UnixMilli(number("timestamp", 64)),
	}
	h := history{trial: number("trial", 32) != 0, tries: Tries{InOutage: number("outage", 32) != 0}}
	for name, n := range h.counts(r) {
		*n = int32(number(name, 32))
	}
	if fields.Has("due") {
		h.due = time.UnixMilli(number("due", 64))
	}
	if fields.Has("lost") {
		h.lost = time.UnixMilli(number("lost", 64))
	}
	return r, h, err
}
