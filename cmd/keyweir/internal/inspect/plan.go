package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/keying"
)

// maxSortBytes bounds the letters that are held in memory to be sorted.
const maxSortBytes = 256 << 20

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
	// Again forgets what earlier runs have sent.
	Again bool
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

	conn    *Conn
	query   ReplayQuery
	log     *topicLog
	spans   []span
	marks   []bookmark
	targets map[string]*Target
	tangled keyOrders
}

// PlanReplay reads the letters and writes nothing. Its memory grows with the
// number of distinct keys.
func (c *Conn) PlanReplay(ctx context.Context, q ReplayQuery) (*Replay, error) {
	r := &Replay{
		ProgressGroup: cmp.Or(q.ProgressGroup, "keyweir-replay."+q.Topic), Targets: []*Target{},
		conn: c, query: q, targets: map[string]*Target{},
	}
	var err error
	if r.log, err = c.openLog(ctx, q.Topic); err != nil {
		return nil, err
	}
	if r.marks, err = c.loadBookmarks(ctx, r.ProgressGroup, r.log); err != nil {
		return nil, err
	}
	for p, whole := range r.log.spans {
		if q.Again {
			r.marks[p].Passes = slices.DeleteFunc(r.marks[p].Passes, func(old pass) bool { return old.To == q.To })
		}
		complete := r.marks[p].complete(q.To)
		if complete > 0 {
			r.Expired += span{complete, whole.from}.size()
		}
		r.AlreadySent += span{whole.from, complete}.size()
		r.spans = append(r.spans, span{max(whole.from, complete), whole.to})
	}
	orders := keyOrders{maphash.MakeSeed(), map[uint64]keyOrder{}}
	err = c.scan(ctx, "planning", r.log, r.spans, func(record *kgo.Record) error {
		l := parseLetter(record)
		if r.sentBefore(&l) {
			r.AlreadySent++
			return nil
		}
		if l.Group != "" && len(r.Groups) < 20 && !slices.Contains(r.Groups, l.Group) {
			r.Groups = append(r.Groups, l.Group)
		}
		if !q.Filter.matches(&l) {
			r.FilteredOut++
			orders.add(&l, false)
			return nil
		}
		r.Selected++
		orders.add(&l, true)
		return r.addToTarget(ctx, &l)
	})
	if err != nil {
		return nil, err
	}
	if err := r.checkOrder(orders); err != nil {
		return nil, err
	}
	for _, topic := range slices.Sorted(maps.Keys(r.targets)) {
		if err := c.route(ctx, r.targets[topic], &q); err != nil {
			return nil, err
		}
		r.Targets = append(r.Targets, r.targets[topic])
	}
	return r, nil
}

func (r *Replay) destination(l *Letter) string { return cmp.Or(r.query.To, l.Origin.Topic) }

func (r *Replay) sentBefore(l *Letter) bool {
	return !r.query.Again && r.marks[l.Partition].sent(l, r.destination(l))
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
		r.targets[topic] = &Target{Topic: topic, log: log, origins: placements{}}
	}
	r.targets[topic].add(l)
	return nil
}

func (r *Replay) checkOrder(orders keyOrders) error {
	r.tangled = keyOrders{orders.seed, map[uint64]keyOrder{}}
	var overtaking, sortBytes int64
	for id, k := range orders.keys {
		if k.overtakes() {
			overtaking++
		}
		if k.tangled() {
			r.tangled.keys[id] = k
			sortBytes += k.bytes
		}
	}
	switch {
	case overtaking > 0 && !r.query.AllowReorder:
		return refuse("for %d of the keys, the filter selects a letter and leaves an earlier one behind: "+
			"widen the filter, or pass --allow-reorder", overtaking)
	case sortBytes > maxSortBytes && !r.query.AllowReorder:
		return refuse("%d MiB of letters are out of order, and at most %d MiB can be sorted: "+
			"replay in parts with --topic, --key or --until, or pass --allow-reorder", sortBytes>>20, maxSortBytes>>20)
	case sortBytes > maxSortBytes:
		clear(r.tangled.keys)
	}
	r.SortedKeys = len(r.tangled.keys)
	return nil
}
