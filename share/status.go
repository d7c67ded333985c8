package share

import "time"

// silence is how long without a heartbeat's answer counts as out of touch.
const silence = 30 * time.Second

// Status is a member's state, with counts since it started.
type Status struct {
	Joined bool // the group's coordinator answers
	Held   int  // records whose locks it has

	Renewals     int64
	Redeliveries int64 // records that arrived not for the first time
	AckFailures  int64 // refused acknowledgement requests, by partition
	LocksLost    int64
	Cancelled    int64 // calls that a stop cut short
}

// Status returns the member's state. It is safe to call at any time.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Status{
		Joined: time.Since(time.Unix(0, m.answered.Load())) < silence, Held: len(m.held),
		Renewals: m.counts.renewals.Load(), Redeliveries: m.counts.redeliveries.Load(), AckFailures: m.counts.ackFailures.Load(),
		LocksLost: m.counts.locksLost.Load(), Cancelled: m.counts.cancelled.Load(),
	}
}
