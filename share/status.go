package share

import (
	"maps"
	"sync/atomic"
	"time"
)

// silence is how long without a heartbeat's answer counts as out of touch.
const silence = 30 * time.Second

// Status is a member's state, with counts since it started.
type Status struct {
	Joined   bool // the group's coordinator answers, and no broker refuses its fetches
	Held     int  // records whose locks it has
	Suspects int  // those of them that were held in crashes, and have not been cleared
	// CanCopy is false while the member cannot use the group's own topic.
	CanCopy bool

	// Lag is the whole group's unfinished records in each topic, as of a few seconds
	// ago. A topic whose lag is not known is left out.
	Lag map[string]int64
	// Waiting is the group's unfinished copies, which are not in Lag.
	Waiting int64

	Renewals     int64
	Redeliveries int64 // records that arrived not for the first time
	AckFailures  int64 // refused acknowledgement requests, by partition
	LocksLost    int64
	Cancelled    int64 // calls that a stop cut short
	Copies       int64 // records that it set aside in the group's own topic
	CopyFailures int64
	Discarded    int64 // records that it left for the broker to discard; the log or Run's error names them
}

type counts struct {
	renewals, redeliveries, ackFailures, locksLost, cancelled, copies, copyFailures, discarded atomic.Int64
}

// Status returns the member's state. It is safe to call at any time.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &m.counts
	s := Status{
		Held: len(m.held), CanCopy: m.own.access == granted, Lag: maps.Clone(m.lags), Waiting: m.own.lag,
		Renewals: c.renewals.Load(), Redeliveries: c.redeliveries.Load(), AckFailures: c.ackFailures.Load(), LocksLost: c.locksLost.Load(),
		Cancelled: c.cancelled.Load(), Copies: c.copies.Load(), CopyFailures: c.copyFailures.Load(), Discarded: c.discarded.Load(),
	}
	if rd := m.source; rd != nil {
		s.Joined = time.Since(time.Unix(0, rd.answered.Load())) < silence && !rd.sessions.anyRefused()
	}
	for _, h := range m.held {
		if h.stage != unsuspected {
			s.Suspects++
		}
	}
	return s
}
