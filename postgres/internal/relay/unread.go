package relay

import (
	"math"
	"slices"
)

// span is the sequence numbers from first to last, both included.
type span struct{ first, last int64 }

// maxSpans bounds the index lookups of a read.
const maxSpans = 128

// unread has every sequence number that the relay has yet to deal with, as spans in order.
//
// Reading from the start each time would step over all deleted rows that are not yet vacuumed,
// and any long transaction delays that. Reading on from the highest number would miss a row
// that commits late. So a number that was never seen stays here, however old it is.
// To have too many numbers here costs only time.
type unread []span

func allUnread() unread { return unread{{math.MinInt64, math.MaxInt64}} }

// without returns u less the numbers of rows, which are in order and within u.
func (u unread) without(rows []*row) (rest unread) {
	for _, s := range u {
		for ; len(rows) > 0 && rows[0].seq <= s.last; rows = rows[1:] {
			if seq := rows[0].seq; seq > s.first {
				rest = append(rest, span{s.first, seq - 1})
			}
			s.first = rows[0].seq + 1
		}
		if s.first <= s.last {
			rest = append(rest, s)
		}
	}
	return rest
}

// from returns u with every number from seq on.
func (u unread) from(seq int64) unread {
	i := slices.IndexFunc(u, func(s span) bool { return s.last >= seq }) // the last span has no end
	return append(u[:i], span{min(seq, u[i].first), math.MaxInt64})
}

// above returns u less the numbers up to seq.
func (u unread) above(seq int64) unread {
	u = u[slices.IndexFunc(u, func(s span) bool { return s.last > seq }):]
	u[0].first = max(u[0].first, seq+1)
	return u
}

// shortened joins the oldest spans, whose deleted rows are the likeliest to have been vacuumed,
// so that maxSpans are left.
func (u unread) shortened() unread {
	if excess := len(u) - maxSpans; excess > 0 {
		u[excess].first = u[0].first
		return u[excess:]
	}
	return u
}
