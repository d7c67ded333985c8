package share

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/lifecycle"
)

const renewTick = 50 * time.Millisecond

// renew extends each lock once a third of it has passed, and gives up records
// whose lock has run out or that were held too long.
func (m *Member) renew() {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	elapsed := now.Sub(m.renewedAt)
	m.renewedAt = now
	for _, h := range m.held {
		deadline := h.lock.AcquisitionDeadline()
		m.settleRenewal(h)
		switch {
		case m.held[h.place()] != h:
		case now.After(deadline):
			m.lockLost(h)
		case h.renewing.IsZero() && deadline.Sub(now) < h.lockTime*2/3:
			h.renewing = deadline
			h.lock.Ack(kgo.AckRenew)
			lifecycle.Signal(h.reader.flush)
		}
		if h.state == lent || h.state == retrying {
			h.limitHold(now, elapsed)
		}
	}
}

// limitHold takes back a record that the Work has had for too long, or cannot start.
// Only a record whose call had begun is blamed.
func (h *held) limitHold(now time.Time, elapsed time.Duration) {
	m := h.m
	if h.intake.outage { // not the record's doing
		h.since = h.since.Add(min(elapsed, now.Sub(h.since)))
	}
	overdue := now.Sub(h.since) > m.opts.Config.MaxHold
	if !h.begun {
		paused := h.state == lent && now.Sub(h.intake.lastCapacity) >= longWait
		switch {
		case !h.canCopy(now):
		case overdue:
			h.setAside(ErrHeldTooLong)
		case paused:
			h.setAside(ErrSetAside)
		}
		return
	}
	if !overdue || h.onLastDelivery() && !h.canCopy(now) {
		return
	}
	m.log.Warn("giving a record back after Share.MaxHold: make its handler quicker, or raise the limit",
		"topic", h.record.Topic, "partition", h.record.Partition, "offset", h.record.Offset)
	if h.canCopy(now) {
		h.overruns++
		h.tries.Failed++
		h.setAside(ErrHeldTooLong)
	} else {
		h.end(kgo.AckRelease, ErrHeldTooLong)
		lifecycle.Signal(h.reader.flush)
	}
}

// settleRenewal notices a confirmed renewal, and sends a verdict that waited for it.
func (m *Member) settleRenewal(h *held) {
	if h.renewing.IsZero() || !h.lock.AcquisitionDeadline().After(h.renewing) {
		return
	}
	m.counts.renewals.Add(1)
	if h.renewing = (time.Time{}); h.verdict != 0 {
		h.forget()
	}
}

// lockLost sends no verdict, since one for a lost record fails all those sent with it.
func (m *Member) lockLost(h *held) {
	m.counts.locksLost.Add(1)
	m.lastTrouble.Store(time.Now().UnixNano())
	m.ackLog.Do(func() {
		m.log.Warn("a record's lock was lost, and it will be delivered again",
			"topic", h.record.Topic, "partition", h.record.Partition, "offset", h.record.Offset)
	})
	h.end(0, ErrLockLost)
	h.verdict = 0
	h.forget()
}

// onAcks is the only place where a failed acknowledgement shows, and it does not
// say for which offsets. A leader move or a dropped connection voids locks in
// silence, and a refused renewal is the first sign of that.
func (m *Member) onAcks(_ *kgo.Client, results kgo.ShareAckResults) {
	for _, result := range results {
		if result.Err == nil {
			continue
		}
		m.counts.ackFailures.Add(1)
		m.lastTrouble.Store(time.Now().UnixNano())
		m.ackLog.Do(func() {
			m.log.Warn("an acknowledgement failed, so finished records may be delivered again",
				"topic", result.Topic, "partition", result.Partition, "error", result.Err)
		})
		m.mu.Lock()
		for _, h := range m.held {
			m.settleRenewal(h)
			if h.lock.Topic == result.Topic && h.lock.Partition == result.Partition && !h.renewing.IsZero() {
				m.lockLost(h)
			}
		}
		m.mu.Unlock()
	}
}
