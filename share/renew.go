package share

import (
	"context"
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
	for _, d := range m.held {
		if d.intake.outage || d.queued { // not the record's doing
			d.since = d.since.Add(min(elapsed, now.Sub(d.since)))
		}
		deadline := d.Record.AcquisitionDeadline()
		m.settleRenewal(d)
		switch {
		case m.held[d.place()] != d:
		case now.After(deadline):
			m.lockLost(d)
		case d.ctx.Err() == nil && now.Sub(d.since) > m.opts.Config.MaxHold && d.Count < m.limit:
			m.log.Warn("giving a record back after Share.MaxHold: make its handler quicker, or raise the limit",
				"topic", d.Record.Topic, "partition", d.Record.Partition, "offset", d.Record.Offset)
			d.end(kgo.AckRelease, ErrHeldTooLong)
			lifecycle.Signal(m.flush)
		case d.renewing.IsZero() && deadline.Sub(now) < d.lock*2/3:
			d.renewing = deadline
			d.Record.Ack(kgo.AckRenew)
			lifecycle.Signal(m.flush)
		}
	}
}

// settleRenewal notices a confirmed renewal, and sends a verdict that waited for it.
func (m *Member) settleRenewal(d *Delivery) {
	if d.renewing.IsZero() || !d.Record.AcquisitionDeadline().After(d.renewing) {
		return
	}
	m.counts.renewals.Add(1)
	if d.renewing = (time.Time{}); d.verdict != 0 {
		d.forget()
	}
}

// lockLost sends no verdict, since one for a lost record fails all those sent with it.
func (m *Member) lockLost(d *Delivery) {
	m.counts.locksLost.Add(1)
	m.ackLog.Do(func() {
		m.log.Warn("a record's lock was lost, and it will be delivered again", "topic", d.Record.Topic, "partition", d.Record.Partition, "offset", d.Record.Offset)
	})
	d.end(0, ErrLockLost)
	d.verdict = 0
	d.forget()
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
		m.ackLog.Do(func() {
			m.log.Warn("an acknowledgement failed, so finished records may be delivered again",
				"topic", result.Topic, "partition", result.Partition, "error", result.Err)
		})
		m.mu.Lock()
		for _, d := range m.held {
			m.settleRenewal(d)
			if d.Record.Topic == result.Topic && d.Record.Partition == result.Partition && !d.renewing.IsZero() {
				m.lockLost(d)
			}
		}
		m.mu.Unlock()
	}
}

func (m *Member) flushWhenAsked() {
	for {
		select {
		case <-m.life.Done():
			return
		case <-m.flush:
			// Only the nudge matters: waiting for one broker would hold up the others.
			ctx, cancel := context.WithTimeout(m.life, time.Millisecond)
			_ = m.cl.FlushAcks(ctx)
			cancel()
		}
	}
}
