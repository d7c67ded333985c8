package share

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keyweir/keyweir/internal/lifecycle"
)

const (
	// longWait is how long a waiting record may hold up those behind it.
	longWait = 5 * time.Second
	// slowTurn is longWait where passing a copy on is costly, or unlikely to help.
	slowTurn = 30 * time.Second
	// refresh is how often a waiting copy is written anew, ahead of retention.
	refresh = time.Hour
	// restOfFetch is time enough for a fetch's other records to follow its first.
	restOfFetch = 5 * time.Millisecond
)

func (m *Member) wake() { lifecycle.Signal(m.dispatchNow) }

// mayLend reports whether an ordinary record may go to the Work now.
func (m *Member) mayLend(now time.Time) bool {
	return !m.quieting && !m.stopping() && !now.Before(m.holdUntil)
}

// dispatch looks after the records that wait: it lends those whose time has come,
// and sets aside those that are in the way.
func (m *Member) dispatch() {
	for {
		select {
		case <-m.run.Stopping.Done():
			return
		case <-m.dispatchNow:
		}
		time.Sleep(restOfFetch)
		m.storeBeforeCalls()
		for _, d := range m.review() {
			m.work.Add(d)
		}
	}
}

// storeBeforeCalls gets what is finished or copied to the broker, before a call that may crash.
func (m *Member) storeBeforeCalls() {
	m.mu.Lock()
	holdUntil, starting := m.holdUntil, slices.Clone(m.trials)
	starting = slices.DeleteFunc(starting, func(h *held) bool { return h.state != parked })
	wait := m.urgent > 0 && time.Now().Before(holdUntil)
	m.mu.Unlock()
	if wait || holdUntil.IsZero() && len(starting) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(m.run.Stopping, time.Second)
	defer cancel()
	_ = m.flushAcks(ctx) // at worst, a crash repeats those records

	var loans []*Delivery
	m.mu.Lock()
	if m.holdUntil.Equal(holdUntil) {
		m.holdUntil = time.Time{}
	}
	for _, h := range starting {
		if h.state == parked && !m.stopping() {
			loans = append(loans, h.lend(lent, nil))
		}
	}
	m.mu.Unlock()
	for _, d := range loans {
		m.work.Add(d)
	}
}

func (m *Member) review() []*Delivery {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopping() {
		return nil
	}
	now := time.Now()
	m.unreviewed = 0
	var due, suspects []*held
	for _, h := range m.held {
		switch {
		case h.state != parked && h.state != resting || h.state == parked && slices.Contains(m.trials, h):
		case h.canCopy(now) && h.isInTheWay(now):
			h.setAside(ErrSetAside)
		case h.state == resting, h.intake == nil, h.stage >= guilty && h.unrescued:
		case h.givenUp() != nil:
			h.rescue(h.givenUp())
		case h.due.After(now), h.onLastDelivery() && h.hopesForCopy():
		case h.stage != unsuspected:
			suspects = append(suspects, h)
		default:
			due = append(due, h)
		}
	}
	m.startTrial(suspects, now)
	loans := m.lendDue(due, now)
	m.eager = len(suspects) > 0 || len(loans) < len(due)
	m.applyFlow()
	return loans
}

// isInTheWay reports whether a waiting record should go to the end of the group's
// own topic. The broker hands out nothing that is more than a window of offsets past
// a partition's oldest unfinished record.
func (h *held) isInTheWay(now time.Time) bool {
	m, heldFor := h.m, now.Sub(h.arrived)
	switch {
	case h.state == parked && h.count() >= m.limits.risky(), h.state == resting && m.quieting:
		return true
	case !h.isCopy() && h.state == parked:
		return heldFor >= longWait
	case !h.isCopy():
		crowded := !h.intake.outage && h.intake.highest[h.lock.Partition]-h.lock.Offset >= m.limits.window/2
		return crowded || now.Sub(h.firstWait) >= longWait || h.due.Sub(now) >= longWait
	case heldFor < longWait:
		return false
	case m.own.end-h.lock.Offset > m.limits.window, heldFor >= refresh:
		return true
	case h.intake == nil, h.reader.pinned >= m.opts.BufferBytes/2:
		return heldFor >= slowTurn
	}
	// Another member may have room for it, and this one will not fetch it back.
	return h.state == parked && h.stage == unsuspected && h.reader.full && !h.intake.outage && now.Sub(h.due) >= longWait
}

// lendDue lends records in the order in which they fell due. Copies wait for room,
// and in an outage go one a second: the Work would take each for an untried record.
func (m *Member) lendDue(due []*held, now time.Time) (loans []*Delivery) {
	for _, in := range m.intakeList {
		in.overdue = 0
	}
	if !m.mayLend(now) {
		return nil
	}
	slices.SortFunc(due, func(a, b *held) int { return cmp.Or(a.due.Compare(b.due), comparePlaces(a, b)) })
	for _, h := range due {
		switch in := h.intake; {
		case !h.isCopy():
		case in.outage && now.Before(in.nextProbe):
			continue
		case in.active >= in.limit():
			if !in.outage {
				in.overdue++
			}
			continue
		default:
			in.nextProbe = now.Add(time.Second)
		}
		h.since = now
		loans = append(loans, h.lend(lent, nil))
		m.started = true
	}
	return loans
}

func comparePlaces(a, b *held) int {
	x, y := a.record, b.record
	return cmp.Or(cmp.Compare(x.Topic, y.Topic), cmp.Compare(x.Partition, y.Partition), cmp.Compare(x.Offset, y.Offset))
}
