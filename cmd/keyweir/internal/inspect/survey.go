package inspect

import (
	"context"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// survey is the planning scan: it counts the letters, and finds what would go
// out of order, be lost or be repeated.
type survey struct {
	*Replay
	orders         keyOrders
	undatedKeys    map[uint64]bool // keys with a selected letter whose timestamp is odd
	bytes          int64           // of the selected letters
	firstMissing   string
	lackingHeaders int64
	// newest is each partition's highest real timestamp so far, in milliseconds.
	// No later letter was written before it.
	newest []int64
	// maybeSent counts the selected letters that are old enough for their bookmark to have expired.
	maybeSent  int64
	knownSince int64
}

func newSurvey(r *Replay) *survey {
	return &survey{
		Replay: r, orders: keyOrders{maphash.MakeSeed(), map[uint64]keyOrder{}},
		undatedKeys: map[uint64]bool{}, newest: make([]int64, len(r.spans)),
	}
}

func (s *survey) add(ctx context.Context, record *kgo.Record) error {
	l, fate, err := s.judge(ctx, record)
	if err != nil {
		return err
	}
	dated := l.Dated()
	if dated {
		s.newest[l.Partition] = max(s.newest[l.Partition], l.Timestamp.UnixMilli())
	}
	if fate != sentBefore && l.Group != "" && len(s.Groups) < 20 && !slices.Contains(s.Groups, l.Group) {
		s.Groups = append(s.Groups, l.Group)
	}
	switch fate {
	case sentBefore:
		s.AlreadySent++
	case filteredOut:
		s.FilteredOut++
		if s.query.Filter.undated(l) {
			s.Undated++
		}
		if !l.HeadersOnly {
			s.orders.add(l, false)
		}
	case originalGone:
		s.chosen[l.Partition] = true
		if s.Missing++; s.Missing == 1 {
			s.firstMissing = fmt.Sprintf("%d@%d, from %.255q, partition %d, offset %d",
				l.Partition, l.Offset, l.Origin.Topic, l.Origin.Partition, l.Origin.Offset)
		}
	case toSend:
		s.Selected++
		s.chosen[l.Partition] = true
		s.bytes += int64(l.size())
		s.orders.add(l, true)
		if l.lacksHeaders {
			s.lackingHeaders++
		}
		if !dated {
			s.undatedKeys[s.orders.id(l)] = true
		}
		if since := s.marks[l.Partition].KnownSince; s.newest[l.Partition] < since {
			s.maybeSent++
			s.knownSince = max(s.knownSince, since)
		}
		return s.addToTarget(ctx, l)
	}
	return nil
}

func (s *survey) checkOrder() {
	var overtaking, unordered int
	for id, k := range s.orders.keys {
		if k.overtakes() {
			overtaking++
		}
		if k.tangled() {
			s.SortedKeys++
		}
		if k.tangled() && k.incomparable && s.undatedKeys[id] {
			unordered++
		}
		s.sortByKey = s.sortByKey || (k.incomparable && k.chosen > 1)
	}
	if overtaking > 0 {
		s.object(s.query.AllowReorder, "for %d of the keys, the filter selects a letter and leaves an earlier one behind: "+
			"widen the filter, or pass --allow-reorder", overtaking)
	}
	if unordered > 0 {
		s.object(s.query.AllowReorder, "for %d of the keys, only timestamps could order the letters, and some are no real time: "+
			"select other letters, or pass --allow-reorder", unordered)
	}
	if s.SortedKeys > 0 && s.sortByKey && s.bytes > maxKeySortBytes {
		s.object(s.query.AllowReorder, "%d MiB of letters must be sorted key by key, and at most %d MiB can be: "+
			"replay in parts with --topic, --key or --until, or pass --allow-reorder", s.bytes>>20, maxKeySortBytes>>20)
		s.SortedKeys = 0
	}
}

func (s *survey) checkMissing() {
	if s.Missing > 0 {
		s.object(s.query.SkipMissing, "%d of the letters have only headers, and the records that they point to are gone (the first is %s): "+
			"select other letters, or give these up with --skip-missing", s.Missing, s.firstMissing)
	}
	if s.lackingHeaders > 0 {
		s.object(s.query.AllowMissingHeaders, "Kafka left the records' own headers out of %d of the letters, and the originals are gone: "+
			"select other letters, or pass --allow-missing-headers", s.lackingHeaders)
	}
}

func (s *survey) checkRepeats() {
	if s.maybeSent > 0 && !s.query.Again {
		s.object(s.query.AllowRepeats, "%d of the letters may be from before %s, and Kafka has deleted the progress of any replay before then, "+
			"so they may have been sent already: select newer ones with --since, or pass --allow-repeats",
			s.maybeSent, time.UnixMilli(s.knownSince).UTC().Format(time.RFC3339))
	}
	longest := &sortPlace{ByKey: true, Stream: math.MaxUint64, LogOrder: true, Origin: math.MaxInt64, Offset: math.MaxInt64}
	for p, mark := range s.marks {
		latest := s.pass(s.spans[p].to, nil)
		if s.SortedKeys > 0 {
			latest.Last = longest
		}
		if _, whole := mark.with(latest).encode(); !whole && s.touches(int32(p)) && s.Selected+s.Missing > 0 {
			s.object(s.query.AllowRepeats, "the stored progress has no room for another filter, and forgetting an old one would let later runs "+
				"send its letters again: use a filter that covers earlier ones, or none, or pass --allow-repeats")
			return
		}
	}
}
