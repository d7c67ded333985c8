package inspect

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// bookmarkVersion is the version that is written. Version 1 is the same without
// KnownSince, Last and Undo. docs/formats.md describes both.
const bookmarkVersion = 2

// A bookmark says which letters of one partition have been replayed. It is the
// metadata of a commit in a group that nobody joins.
//
// An offset alone would not do: a filtered run passes letters that it does not
// send, and a later run with another filter must still find them. So the
// bookmark keeps each filter with how far it got.
type bookmark struct {
	Version int    `json:"keyweir-replay"`
	TopicID []byte `json:"id"`
	// Run tells the run that wrote this from another that has got just as far.
	Run string `json:"run,omitempty"`
	// KnownSince is the time, in Unix milliseconds, before which there may have
	// been replays whose bookmark Kafka has deleted.
	KnownSince int64  `json:"known_since,omitempty"`
	Passes     []pass `json:"passes"` // the oldest first
}

// A pass has sent the letters below End that its filter selects.
type pass struct {
	Filter
	To  string `json:"to,omitempty"`
	End int64  `json:"end"`
	// Last is set until a sorted run is over. Letters that sort after it are not sent.
	Last *sortPlace `json:"last,omitempty"`
	// Undo turns the pass round: its letters are to be sent again.
	Undo bool `json:"undo,omitempty"`
}

func decodeBookmark(metadata string) (b bookmark, ok bool) {
	err := json.Unmarshal([]byte(metadata), &b)
	return b, err == nil && b.Version >= 1 && b.Version <= bookmarkVersion
}

// sent reports whether l has already gone to topic. The newest pass over l decides.
func (b *bookmark) sent(l *Letter, topic string) bool {
	for i := len(b.Passes) - 1; i >= 0; i-- {
		p := &b.Passes[i]
		if l.Offset < p.End && cmp.Or(p.To, l.Origin.Topic) == topic && p.matches(l) && (p.Last == nil || p.Last.reached(l)) {
			return !p.Undo
		}
	}
	return false
}

// complete returns the offset below which runs with this To have sent everything.
func (b *bookmark) complete(to string) (offset int64) {
	for _, p := range b.Passes {
		switch {
		case p.Undo:
			offset = 0
		case p.Filter == Filter{} && p.To == to && p.Last == nil:
			offset = max(offset, p.End)
		}
	}
	return offset
}

// with returns b plus a pass, without the passes that the new one covers.
func (b bookmark) with(latest pass) bookmark {
	b.Passes = slices.DeleteFunc(slices.Clone(b.Passes), func(p pass) bool {
		return latest.Last == nil && p.To == latest.To && p.End <= latest.End && latest.covers(p.Filter)
	})
	if !latest.Undo || len(b.Passes) > 0 {
		b.Passes = append(b.Passes, latest)
	}
	return b
}

// encode fits b in a commit. If need be it forgets the oldest passes, filtered
// ones first, which can only cause repeats.
func (b bookmark) encode() (metadata string, whole bool) {
	for whole = true; ; whole = false {
		data, _ := json.Marshal(b) // Strings and numbers always marshal.
		if len(data) <= checkpoint.MaxSize {
			return string(data), whole
		}
		oldest := max(slices.IndexFunc(b.Passes, func(p pass) bool { return p.Filter != Filter{} && !p.Undo }), 0)
		b.Passes = slices.Delete(slices.Clone(b.Passes), oldest, oldest+1)
	}
}
