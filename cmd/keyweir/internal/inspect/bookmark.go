package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

const bookmarkVersion = 1

// A bookmark says which letters of one partition have been replayed. It is the
// metadata of a commit in a group that nobody joins.
//
// An offset alone would not do: a filtered run passes letters that it does not
// send, and a later run with another filter must still find them. So the
// bookmark keeps each filter with how far it got.
type bookmark struct {
	Version int    `json:"keyweir-replay"`
	TopicID []byte `json:"id"`
	Passes  []pass `json:"passes"` // the oldest first
}

// A pass has sent every letter below End that its filter selects.
type pass struct {
	Filter
	To  string `json:"to,omitempty"`
	End int64  `json:"end"`
}

// sent reports whether l has already gone to topic.
func (b *bookmark) sent(l *Letter, topic string) bool {
	for i := range b.Passes {
		p := &b.Passes[i]
		if l.Offset < p.End && cmp.Or(p.To, l.Origin.Topic) == topic && p.matches(l) {
			return true
		}
	}
	return false
}

// complete returns the offset below which runs with this To have sent everything.
func (b *bookmark) complete(to string) (offset int64) {
	for _, p := range b.Passes {
		if p.Filter == (Filter{}) && p.To == to {
			offset = max(offset, p.End)
		}
	}
	return offset
}

// with returns b plus a pass, without the passes that the new one covers.
func (b bookmark) with(latest pass) bookmark {
	b.Passes = append(slices.DeleteFunc(slices.Clone(b.Passes), func(p pass) bool {
		return p.To == latest.To && p.End <= latest.End && (p.Filter == latest.Filter || latest.Filter == Filter{})
	}), latest)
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
		oldest := max(slices.IndexFunc(b.Passes, func(p pass) bool { return p.Filter != Filter{} }), 0)
		b.Passes = slices.Delete(slices.Clone(b.Passes), oldest, oldest+1)
	}
}

func (c *Conn) loadBookmarks(ctx context.Context, group string, log *topicLog) ([]bookmark, error) {
	commits, err := c.admin.FetchOffsets(ctx, group)
	if err = errors.Join(err, commits.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading the progress of earlier replays from group %q (--progress-group): %w", group, err)
	}
	marks := make([]bookmark, len(log.spans))
	for p := range marks {
		marks[p] = bookmark{Version: bookmarkVersion, TopicID: log.id[:]}
	}
	for _, commit := range commits.Sorted() {
		if commit.At < 0 {
			continue
		}
		var stored bookmark
		if json.Unmarshal([]byte(commit.Metadata), &stored) != nil || stored.Version != bookmarkVersion {
			return nil, refuse("group %q holds commits that this version of replay did not write: name an unused group with --progress-group", group)
		}
		p := int(commit.Partition)
		if commit.Topic != log.name || p >= len(marks) || !slices.Equal(stored.TopicID, log.id[:]) {
			continue
		}
		// A pass beyond the end is about a log that has since been cut short.
		marks[p].Passes = slices.DeleteFunc(stored.Passes, func(old pass) bool { return old.End > log.spans[p].to })
	}
	return marks, nil
}

// saveBookmarks reports whether every bookmark was stored whole.
func (c *Conn) saveBookmarks(ctx context.Context, group string, log *topicLog, marks map[int32]bookmark) (whole bool, err error) {
	whole = true
	var offsets kadm.Offsets
	for p, mark := range marks {
		metadata, fits := mark.encode()
		whole = whole && fits
		offsets.Add(kadm.Offset{Topic: log.name, Partition: p, At: max(mark.complete(""), log.spans[p].from), LeaderEpoch: -1, Metadata: metadata})
	}
	if err := c.admin.CommitAllOffsets(ctx, group, offsets); err != nil {
		return whole, fmt.Errorf("saving progress in group %q (--progress-group): %w", group, err)
	}
	return whole, nil
}
