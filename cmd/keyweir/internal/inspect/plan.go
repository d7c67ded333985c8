package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/keying"
)

// maxKeySortBytes bounds a run that is sorted key by key, which reads the whole
// dead-letter topic once for each window.
const maxKeySortBytes = 16 * windowBytes

// ErrRefused marks a replay that would be unsafe. Nothing was sent.
var ErrRefused = errors.New("nothing was replayed")

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

// ReplayQuery says which dead letters to send back, and where.
type ReplayQuery struct {
	Topic  string // the dead-letter topic
	Filter Filter
	// To replaces each letter's topic of origin.
	To string
	// Partitioner places keyed records, and KeepPartition sends them to their
	// origin. With neither, the target topic's records decide.
	Partitioner   *keying.Partitioner
	KeepPartition bool
	// ProgressGroup stores the bookmarks. Default: "keyweir-replay." and the topic.
	ProgressGroup string
	// ForGroup replaces the group that each letter names.
	ForGroup string
	// Again sends the selected letters even if earlier runs have.
	Again bool
	// SkipMissing gives up the letters that have only headers, and whose originals are gone.
	SkipMissing bool
	// AllowMissingHeaders sends the letters that have only a key and a value, and whose originals are gone.
	AllowMissingHeaders bool
	// AllowCompacted writes to a topic that is or may be compacted.
	AllowCompacted bool
	// AllowOtherGroups goes ahead where other groups may handle the records too.
	AllowOtherGroups bool
	// AllowAbsentGroup sends records for a group that does not read their destination.
	AllowAbsentGroup bool
	// AllowRepeats goes ahead where the stored progress may have expired, or is full.
	AllowRepeats bool
	// AllowReorder goes ahead where a key's order cannot be kept.
	AllowReorder bool
}

// Replay is a checked plan. It covers the letters that existed when it was made.
type Replay struct {
	// Selected counts the letters to send, FilteredOut those that stay, and
	// AlreadySent the offsets that earlier runs have dealt with.
	Selected    int64 `json:"selected"`
	FilteredOut int64 `json:"filtered_out"`
	AlreadySent int64 `json:"already_sent"`
	// Expired counts the offsets that retention took since the last full replay.
	Expired int64 `json:"expired"`
	// Undated counts the letters that a time filter left out for their odd timestamps.
	Undated int64 `json:"undated"`
	// Missing counts the letters that have only headers, and whose originals are gone.
	Missing int64 `json:"missing"`
	// Refusals gives each reason why Run will send nothing, with the flag that overrides it.
	Refusals []string `json:"refusals"`
	// SortedKeys counts the keys whose letters are put back in order.
	SortedKeys    int       `json:"sorted_keys"`
	Targets       []*Target `json:"targets"`
	ProgressGroup string    `json:"progress_group"`
	// Groups lists up to 20 groups whose letters are waiting, whatever the filter.
	Groups []string `json:"groups,omitempty"`
	// Sent counts the records that the brokers have confirmed.
	Sent int64 `json:"sent"`
	// Forgot is set if old filters no longer fit in the stored progress, so that
	// a later run may send their letters again.
	Forgot bool `json:"forgot_old_filters,omitempty"`

	conn      *Conn
	query     ReplayQuery
	log       *topicLog
	spans     []span
	store     *progressStore
	marks     []bookmark
	chosen    []bool // for each partition, whether the filter selects any of its letters
	targets   map[string]*Target
	originals *originals
	sortByKey bool
}

// PlanReplay reads the letters and writes nothing. Its memory grows with the
// number of distinct keys.
func (c *Conn) PlanReplay(ctx context.Context, q ReplayQuery) (*Replay, error) {
	q.Filter = q.Filter.withinRealTimes()
	r := &Replay{
		ProgressGroup: cmp.Or(q.ProgressGroup, "keyweir-replay."+q.Topic), Targets: []*Target{}, Refusals: []string{},
		conn: c, query: q, targets: map[string]*Target{}, originals: newOriginals(c),
	}
	if err := r.resume(ctx); err != nil {
		return nil, err
	}
	s := newSurvey(r)
	if err := c.scan(ctx, "planning", r.log, r.spans, func(record *kgo.Record) error { return s.add(ctx, record) }); err != nil {
		return nil, err
	}
	for _, topic := range slices.Sorted(maps.Keys(r.targets)) {
		if err := c.route(ctx, r.targets[topic], &q); err != nil {
			return nil, err
		}
		r.Targets = append(r.Targets, r.targets[topic])
	}
	s.checkOrder()
	s.checkMissing()
	s.checkRepeats()
	return r, r.checkTargets(ctx)
}

// resume reads the bookmarks, and finds the offsets that may hold unsent letters.
func (r *Replay) resume(ctx context.Context) (err error) {
	if r.log, err = r.conn.openLog(ctx, r.query.Topic); err != nil {
		return err
	}
	r.store = &progressStore{conn: r.conn, group: r.ProgressGroup, log: r.log}
	if r.marks, err = r.store.load(ctx); err != nil {
		return err
	}
	r.chosen = make([]bool, len(r.marks))
	for p, whole := range r.log.spans {
		if r.query.Again {
			undo := r.pass(whole.to, nil)
			undo.Undo = true
			r.marks[p] = r.marks[p].with(undo)
		}
		complete := r.marks[p].complete(r.query.To)
		if complete > 0 {
			r.Expired += span{complete, whole.from}.size()
		}
		r.AlreadySent += span{whole.from, complete}.size()
		r.spans = append(r.spans, span{max(whole.from, complete), whole.to})
	}
	return nil
}

// pass describes this run for a bookmark.
func (r *Replay) pass(end int64, last *sortPlace) pass {
	return pass{Filter: r.query.Filter, To: r.query.To, End: end, Last: last}
}

// touches reports whether the run changes a partition's bookmark. Room in one is
// scarce, so a filter is kept only where it selects something.
func (r *Replay) touches(partition int32) bool {
	return r.chosen[partition] || r.query.Filter == Filter{} || r.query.Again
}

func (r *Replay) destination(l *Letter) string { return cmp.Or(r.query.To, l.Origin.Topic) }

func (r *Replay) addressee(l *Letter) string { return cmp.Or(r.query.ForGroup, l.failedGroup()) }

// letterFate is what a run does with a letter.
type letterFate int

const (
	toSend letterFate = iota
	sentBefore
	filteredOut
	originalGone
)

// judge parses a letter, and reads its original if it has only headers.
func (r *Replay) judge(ctx context.Context, record *kgo.Record) (*Letter, letterFate, error) {
	l := new(parseLetter(record))
	err := r.originals.fill(ctx, l)
	switch {
	case r.marks[l.Partition].sent(l, r.destination(l)) && err == nil:
		return l, sentBefore, nil
	case !r.query.Filter.mayMatch(l):
		return l, filteredOut, nil
	case err != nil:
		return nil, 0, err
	case l.HeadersOnly:
		return l, originalGone, nil
	case !r.query.Filter.matches(l):
		return l, filteredOut, nil
	}
	return l, toSend, nil
}

// selected returns the letter if the run sends it, and otherwise nil.
func (r *Replay) selected(ctx context.Context, record *kgo.Record) (*Letter, error) {
	l, fate, err := r.judge(ctx, record)
	switch {
	case err != nil:
		return nil, err
	case fate == originalGone && !r.query.SkipMissing, fate == toSend && l.lacksHeaders && !r.query.AllowMissingHeaders:
		return nil, fmt.Errorf("the original of the letter at partition %d, offset %d was deleted during the replay", l.Partition, l.Offset)
	case fate != toSend:
		return nil, nil
	}
	return l, nil
}

func (r *Replay) addToTarget(ctx context.Context, l *Letter) error {
	topic := r.destination(l)
	if r.targets[topic] == nil {
		switch topic {
		case "":
			return refuse("the letter at partition %d, offset %d names no topic of origin: "+
				"give one with --to, or select other letters with --topic", l.Partition, l.Offset)
		case r.log.name:
			return refuse("the letter at partition %d, offset %d would go back to the dead-letter topic itself: "+
				"name another with --to, or select other letters with --topic", l.Partition, l.Offset)
		}
		log, err := r.conn.openLog(ctx, topic)
		if err != nil {
			return fmt.Errorf("the destination of the letter at partition %d, offset %d: %w", l.Partition, l.Offset, err)
		}
		r.targets[topic] = newTarget(log)
	}
	r.targets[topic].add(l, r.addressee(l))
	return nil
}
