package relay

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const firstRetry, longestRetry = time.Second, 30 * time.Second

// scope is one key of a topic or, with no key, the whole topic.
type scope struct{ topic, key string }

func keyOf(r *row) scope   { return scope{r.record.Topic, string(r.record.Key)} }
func topicOf(r *row) scope { return scope{topic: r.record.Topic} }

// hold keeps the rows of a scope in the outbox, because the first of them could not be published.
type hold struct {
	scope
	first    int64 // the lowest seq that was passed over
	failures int
	due      time.Time // when to try that row again
}

// holds is kept in memory only. A relay that starts finds the same rows by trying them.
type holds map[scope]*hold

// add holds a scope from r on. before is the scope's last hold, if r is being tried again.
func (h holds) add(s scope, r *row, failed bool, before *hold) *hold {
	next := &hold{scope: s, first: r.seq, due: time.Now()}
	if before != nil {
		next.failures, next.due = before.failures, before.due
	}
	if failed {
		next.due = time.Now().Add(min(firstRetry<<min(next.failures, 10), longestRetry))
		next.failures++
	}
	h[s] = next
	return next
}

// free returns the rows that no hold covers, and notes the others as passed over.
func (h holds) free(rows []*row) []*row {
	if len(h) == 0 {
		return rows
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r *row) bool {
		covering := cmp.Or(h[keyOf(r)], h[topicOf(r)])
		if covering != nil {
			covering.first = min(covering.first, r.seq)
		}
		return covering != nil
	})
}

// takeDue removes and returns up to a batch of holds that are due, the longest overdue first.
func (h holds) takeDue(now time.Time) holds {
	due := slices.DeleteFunc(slices.Collect(maps.Values(h)), func(d *hold) bool { return d.due.After(now) })
	slices.SortFunc(due, func(a, b *hold) int { return a.due.Compare(b.due) })
	taken := holds{}
	for _, d := range due[:min(len(due), batchRows)] {
		taken[d.scope] = d
		delete(h, d.scope)
	}
	return taken
}
