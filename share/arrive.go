package share

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/replay"
)

// holdAll takes charge of fetched records, and returns the deliveries of those that can
// run now. It runs under the member's lock.
func (m *Member) holdAll(rd *reader, arrivals []arrival) []*Delivery {
	if rd.closed {
		return nil // closing gives them back
	}
	loans, now := make([]*Delivery, 0, len(arrivals)), time.Now()
	for _, a := range arrivals {
		if d := m.hold(rd, a, now); d != nil {
			loans = append(loans, d)
		}
	}
	return loans
}

func (m *Member) hold(rd *reader, a arrival, now time.Time) *Delivery {
	r := a.record
	h := &held{
		m: m, reader: rd, lock: r, record: r, intake: m.intakes[r.Topic], fetch: a.fetch,
		lockTime: r.AcquisitionDeadline().Sub(now), arrived: now, since: now, state: parked,
	}
	if earlier := m.held[h.place()]; earlier != nil {
		m.lockLost(earlier)
	}
	m.held[h.place()] = h
	m.inState[parked]++
	rd.held++
	h.fetch.held++
	if h.fetch.held == 1 {
		rd.pinned += h.fetch.bytes
	}
	if r.Attrs.IsControl() || rd.ofCopies && !h.unwrap() || replay.PassOver(h.record, m.opts.Group) {
		h.end(kgo.AckAccept, context.Canceled)
		return nil
	}
	if !rd.ofCopies {
		h.intake.saw(r)
	}
	count := h.count()
	h.deliveries += int32(count)
	h.tries.Failed += int32(count - 1)
	if h.deliveries > 1 {
		m.counts.redeliveries.Add(1)
	}

	if !h.trial {
		h.explainLoss()
	}
	switch {
	case count > 1:
		h.judgeRedelivery(now)
	case h.trial:
		h.admitTrial(now)
	case m.started && m.mayLend(now) && (!rd.ofCopies || h.isPlainlyDue(now)):
		return h.lend(lent, nil)
	}
	// It waits for the dispatcher, which lets the rest of its fetch arrive first.
	m.unreviewed++
	m.wake()
	m.applyFlow()
	return nil
}

// unwrap reads a copy, and reports whether it is one for this group. One that this
// member cannot run has no intake, and is passed on until a member can.
func (h *held) unwrap() bool {
	m := h.m
	original, past, err := readCopy(m.opts.Group, h.lock)
	switch {
	case errors.Is(err, errNoCopy):
		return false
	case err == nil && m.intakes[original.Topic] != nil:
		h.record, h.history, h.intake = original, past, m.intakes[original.Topic]
		return true
	case err == nil:
		err = fmt.Errorf("its topic %.250q is not consumed here", original.Topic)
	}
	m.copyLog.Do(func() {
		m.log.Error("a copy cannot be run by this member, and is kept for one that can",
			"topic", h.lock.Topic, "offset", h.lock.Offset, "error", err)
	})
	return true
}

func (h *held) isPlainlyDue(now time.Time) bool {
	in := h.intake
	return in != nil && in.capacity > 0 && !in.outage && h.stage == unsuspected && h.givenUp() == nil && !h.due.After(now)
}

// judgeRedelivery decides what earlier deliveries say about a record.
//
// A member releases a record only on its first delivery, and never releases a copy.
// So a third delivery shows that one has ended uncleanly, and a trial copy's second
// shows that it did so during the record's call.
func (h *held) judgeRedelivery(now time.Time) {
	m := h.m
	if !h.trial && h.count() < m.limits.risky() {
		return
	}
	// A lost connection or a leader's move voids locks just as a crash does.
	crashed := now.Sub(time.Unix(0, m.lastTrouble.Load())) > 2*h.lockTime
	switch {
	case h.trial:
		h.trial, h.due = false, time.Time{}
		if crashed && h.stage < alone {
			h.stage++
		} else if crashed && h.lost.IsZero() {
			h.lost = h.lock.Timestamp
		}
		h.explainLoss()
	case crashed && h.stage == unsuspected && !h.due.After(now):
		h.stage = amongOthers
	}
	if h.canCopy(now) {
		h.setAsideFirst(now)
	}
}

// explainLoss moves a suspect on from a trial alone, if this member's start shows that
// the member of that trial died. Until one does, the suspect repeats its stage.
func (h *held) explainLoss() {
	if !h.lost.IsZero() && h.m.restart.Explains(h.lost) {
		h.stage, h.lost = h.stage+1, time.Time{}
	}
}
