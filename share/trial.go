package share

import (
	"cmp"
	"slices"
	"time"
)

// A crash costs a delivery for every record that the process held, so the count
// cannot tell the culprit from its neighbours. It can if a record is held only while
// it runs. A suspect therefore waits as a plain copy, whose deliveries say nothing.
// When its turn comes it is written again as a trial copy, which whoever gets it must
// start at once. If that copy is delivered twice, the process died during its call.
//
// The first two stages run beside the member's other work, and only narrow the
// search. No record is blamed for a crash unless it ran alone.

// stage is the company that a suspect may have in its next trial. A crash moves it on by one.
type stage int32

const (
	unsuspected stage = iota
	amongOthers       // a few other suspects
	singledOut        // no other suspect of this stage
	alone             // no other call
	aloneAgain
	guilty
)

const (
	// trialGap is how long a trial runs before one more starts beside it, and how
	// long a member waits for a trial copy before it assumes that another has it.
	trialGap = 200 * time.Millisecond
	// quietWait is how long a member that has stopped its other work waits for one.
	quietWait = 2 * time.Second
	// trialGapInPlace is trialGap without the group's own topic, where a suspect
	// has only two deliveries left.
	trialGapInPlace = 5 * time.Second
)

// startTrial starts the next suspect's trial, if the member can take one on.
func (m *Member) startTrial(suspects []*held, now time.Time) {
	suspects = slices.DeleteFunc(suspects, func(h *held) bool {
		return h.intake.capacity == 0 || h.hopesForCopy() && !h.canCopy(now)
	})
	if m.promoting != nil && m.promoting.state != copying {
		m.promoting = nil
	}
	if now.After(m.awaitTrialUntil) {
		m.awaitTrialUntil = time.Time{}
	}
	awaiting := m.promoting != nil || !m.awaitTrialUntil.IsZero()
	m.quieting = awaiting && m.awaitsAlone || m.onTrial(alone)
	if awaiting || m.quieting || len(suspects) == 0 {
		return
	}
	slices.SortFunc(suspects, m.compareSuspects)
	for _, h := range suspects {
		if !h.canCopy(now) {
			if len(m.trials) == 0 || now.Sub(m.trialBegan) >= trialGapInPlace {
				h.beginTrial(now)
			}
			return
		}
		next := h.stage
		if next == amongOthers && !m.onTrial(singledOut) {
			next = singledOut
		}
		m.quieting = next >= alone
		if m.hasRoomForTrial(h, next) && (next > amongOthers || now.Sub(m.trialBegan) >= trialGap) {
			h.stage, h.trial, h.due = next, true, now.Add(quietWait)
			m.promoting, m.awaitsAlone = h, m.quieting
			h.setAside(ErrSetAside)
			return
		}
		if m.quieting {
			return
		}
	}
}

// compareSuspects puts the likeliest culprits first. Suspects that cannot be copied go
// in rising order, and on their last delivery but one in falling order, so that the
// neighbours on both sides of one culprit finish before it reaches its last.
func (m *Member) compareSuspects(a, b *held) int {
	order := comparePlaces(a, b)
	if a.count() == m.limits.deliveries-1 {
		order = -order
	}
	return cmp.Or(cmp.Compare(b.stage, a.stage), cmp.Compare(a.count(), b.count()), order)
}

func (m *Member) onTrial(least stage) bool {
	return slices.ContainsFunc(m.trials, func(h *held) bool { return h.stage >= least })
}

func (m *Member) hasRoomForTrial(h *held, s stage) bool {
	switch {
	case m.stopping() || h.intake.capacity == 0:
		return false
	case s >= alone:
		return len(m.trials)+m.inState[lent]+m.inState[resting] == 0
	case m.quieting:
		return false
	case s == singledOut:
		return !m.onTrial(singledOut)
	}
	return len(m.trials) < max(2, h.intake.capacity/8)
}

// admitTrial starts a trial copy that has just arrived, or replaces it.
func (h *held) admitTrial(now time.Time) {
	m := h.m
	if m.hasRoomForTrial(h, h.stage) {
		m.promoting, m.awaitTrialUntil = nil, time.Time{}
		m.quieting = h.stage >= alone
		h.beginTrial(now)
		return
	}
	// It stays a trial for as long as the member that fell quiet for it is waiting.
	if h.stage < alone || now.After(h.due) {
		h.trial, h.due = false, time.Time{}
	}
	if h.canCopy(now) {
		h.setAsideFirst(now)
	} else {
		h.trial, h.due = false, time.Time{}
	}
}

// beginTrial leaves the record for the dispatcher to lend.
func (h *held) beginTrial(now time.Time) {
	m := h.m
	h.due, h.since = time.Time{}, now
	m.trials, m.trialBegan = append(m.trials, h), now
	m.wake()
}

// trialWritten starts the wait for a trial copy that this member has asked for.
func (m *Member) trialWritten(now time.Time) {
	m.promoting, m.awaitTrialUntil = nil, now.Add(trialGap)
	if m.awaitsAlone {
		m.awaitTrialUntil = now.Add(quietWait)
	}
}
