package inspect

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kgo"
)

// When some key's letters are out of order in the dead-letter topic, the whole
// run is sorted. It goes stream by stream, in the order of the streams' hashes.
// A letter's place in that order follows from the letter alone, so a bookmark
// needs only the last letter sent to tell exactly which are left.

// windowBytes bounds the letters that a sorted run holds in memory.
const windowBytes = 64 << 20

// sortPlace is a letter's place in a sorted run, among the letters of its own
// partition. Its JSON is stored in bookmarks.
type sortPlace struct {
	// ByKey makes each key a stream. Otherwise each origin partition is one.
	ByKey  bool   `json:"by_key,omitempty"`
	Stream uint64 `json:"stream,string"`
	// LogOrder is set where origin offsets cannot order the stream.
	LogOrder bool  `json:"log_order,omitempty"`
	Origin   int64 `json:"origin"`
	Offset   int64 `json:"offset"`
}

func placeOf(l *Letter, byKey bool) sortPlace {
	data := append([]byte(l.Origin.Topic), 0)
	data = append(append(data, l.Group...), 0)
	if byKey && len(l.Key) > 0 {
		data = append(append(data, 'k'), l.Key...)
	} else {
		data = binary.BigEndian.AppendUint32(append(data, 'p'), uint32(l.Origin.Partition))
	}
	return sortPlace{ByKey: byKey, Stream: xxhash.Sum64(data), Origin: l.Origin.Offset, Offset: l.Offset}
}

// reached reports whether l sorts at or before p.
func (p *sortPlace) reached(l *Letter) bool {
	at := placeOf(l, p.ByKey)
	if p.LogOrder {
		at.Origin = p.Origin
	}
	return cmp.Or(cmp.Compare(at.Stream, p.Stream), cmp.Compare(at.Origin, p.Origin), cmp.Compare(at.Offset, p.Offset)) <= 0
}

// indexEntry stands for a selected letter until its turn comes.
type indexEntry struct {
	sortPlace
	partition, originPartition int32
	millis                     int64
	size                       int
}

// sortedIndex lists the selected letters in the order in which they are sent.
func (r *Replay) sortedIndex(ctx context.Context) ([]indexEntry, error) {
	index := make([]indexEntry, 0, r.Selected)
	err := r.conn.scan(ctx, "sorting", r.log, r.spans, func(record *kgo.Record) error {
		l, err := r.selected(ctx, record)
		if l != nil {
			index = append(index, indexEntry{placeOf(l, r.sortByKey), l.Partition, l.Origin.Partition, l.Timestamp.UnixMilli(), l.size()})
		}
		return err
	})
	slices.SortStableFunc(index, func(a, b indexEntry) int { return cmp.Compare(a.Stream, b.Stream) })
	for rest := index; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Stream == rest[0].Stream {
			n++
		}
		sortStream(rest[:n])
		rest = rest[n:]
	}
	return index, err
}

// sortStream takes one stream's entries in the order of the dead-letter topic.
func sortStream(stream []indexEntry) {
	incomparable := stream[0].ByKey && slices.ContainsFunc(stream, func(e indexEntry) bool {
		return e.originPartition != stream[0].originPartition || e.originPartition < 0 || e.Origin < 0
	})
	if !incomparable {
		slices.SortStableFunc(stream, func(a, b indexEntry) int { return cmp.Compare(a.Origin, b.Origin) })
		return
	}
	letters, entries := make([]*Letter, len(stream)), map[*Letter]indexEntry{}
	for i, e := range stream {
		e.LogOrder = true
		letters[i] = &Letter{Record: &kgo.Record{Partition: e.partition, Timestamp: time.UnixMilli(e.millis)}}
		entries[letters[i]] = e
	}
	keyOrder{incomparable: true}.sort(letters)
	for i, l := range letters {
		stream[i] = entries[l]
	}
}

// sendSorted reads the letters a window of the index at a time, and sends them.
func (s *sender) sendSorted(ctx context.Context) error {
	index, err := s.sortedIndex(ctx)
	if err != nil {
		return err
	}
	for len(index) > 0 {
		n := 0
		for bytes := 0; n < len(index) && bytes < windowBytes; n++ {
			bytes += index[n].size
		}
		letters, err := s.readWindow(ctx, index[:n])
		if err != nil {
			return err
		}
		for i, l := range letters {
			if l == nil {
				continue // Compaction has removed it since the index was made.
			}
			if err := s.send(ctx, l); err != nil {
				return err
			}
			s.reached[l.Partition] = s.pass(s.spans[l.Partition].to, new(index[i].sortPlace))
		}
		index = index[n:]
	}
	return nil
}

// readWindow returns the letter of each entry.
func (s *sender) readWindow(ctx context.Context, window []indexEntry) ([]*Letter, error) {
	type location struct {
		partition int32
		offset    int64
	}
	wanted, spans := make(map[location]int, len(window)), make([]span, len(s.spans))
	for i, e := range window {
		wanted[location{e.partition, e.Offset}] = i
		if sofar := spans[e.partition]; sofar.size() > 0 {
			spans[e.partition] = span{min(sofar.from, e.Offset), max(sofar.to, e.Offset+1)}
		} else {
			spans[e.partition] = span{e.Offset, e.Offset + 1}
		}
	}
	letters := make([]*Letter, len(window))
	return letters, s.conn.scan(ctx, "replaying", s.log, spans, func(record *kgo.Record) (err error) {
		if i, ok := wanted[location{record.Partition, record.Offset}]; ok {
			if letters[i], err = s.selected(ctx, record); letters[i] != nil {
				letters[i].detach()
			}
		}
		return err
	})
}
