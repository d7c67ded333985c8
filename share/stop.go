package share

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func (m *Member) stopping() bool { return m.run.Stopping.Err() != nil }

// stop lets calls finish and gives the other records back. In any other order, a
// held record is charged two deliveries or none is released.
func (m *Member) stop() {
	m.reflow()
	fetchesEnded := time.After(m.fetchWait + 150*time.Millisecond)
	if n := m.work.Drain(m.run.DrainEnd); n > 0 {
		m.counts.cancelled.Add(int64(n))
		m.log.Warn("calls were cancelled, and their records will be delivered again; a longer DrainTimeout avoids this", "calls", n)
	}
	<-fetchesEnded
	m.await(m.run.DrainEnd, func() bool { return m.inState[rescuing] == 0 })

	m.copyUnfinished()
	m.await(m.run.CleanupEnd, func() bool { return len(m.toCopy) == 0 && !m.writing && !m.salvaging })
	m.rescueLastDeliveries()
	m.await(m.run.StoreEnd, func() bool { return m.inState[rescuing] == 0 })

	_ = m.flushAcks(m.run.StoreEnd) // settles renewals; the last flush reports
	m.releaseAll()
	if err := m.flushAcks(m.run.LeaveEnd); err != nil {
		m.run.Fail(fmt.Errorf("the last acknowledgements were not confirmed, so finished records may be delivered again: %w",
			context.Cause(m.run.LeaveEnd)))
	}
}

// await waits for copies or rescues, until ctx ends. It calls done under the member's lock.
func (m *Member) await(ctx context.Context, done func() bool) {
	for ctx.Err() == nil {
		m.mu.Lock()
		ok := done()
		m.mu.Unlock()
		if ok {
			return
		}
		select {
		case <-m.settled:
		case <-ctx.Done():
		}
	}
}

// copyUnfinished sets aside the records that a release would harm.
func (m *Member) copyUnfinished() {
	m.mu.Lock()
	busy := len(m.held) > 0 || m.own.lag > 0
	m.mu.Unlock()
	if !busy {
		return
	}
	ctx, cancel := context.WithTimeout(m.run.CleanupEnd, 500*time.Millisecond)
	defer cancel()
	c := m.takeCensus(ctx)
	onlyOthersStay := c.ours == 1 && c.others > 0

	m.mu.Lock()
	defer m.mu.Unlock()
	now, copied := time.Now(), m.own.lag > 0
	for _, h := range m.held {
		if h.state == ended || h.state == copying || m.own.access != granted || h.tooLarge || h.canRelease(now, onlyOthersStay) {
			continue
		}
		h.setAside(ErrStopping)
		copied = true
	}
	if copied && onlyOthersStay {
		m.log.Warn("copies wait in the group's own topic, and the members that stay seem to be of another client: "+
			"run a keyweir member until that topic has no lag", "topic", m.opts.GroupTopic)
	}
}

// canRelease reports whether a release leaves the record as well off as a copy would.
// It is better where only members stay that cannot read copies.
func (h *held) canRelease(now time.Time, onlyOthersStay bool) bool {
	switch {
	case h.isCopy():
		return false
	case onlyOthersStay:
		return h.count()+1 < h.m.limits.deliveries
	}
	return h.count()+1 < h.m.limits.risky() && h.tries.Blamed == 0 && h.due.Sub(now) < time.Second
}

// rescueLastDeliveries is the last resort for records that could not be copied.
func (m *Member) rescueLastDeliveries() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range m.held {
		switch {
		case h.state == ended || h.intake == nil:
		case !h.onLastDelivery() && h.state == rescuing:
			h.end(kgo.AckRelease, ErrStopping)
		case h.onLastDelivery() && h.state != rescuing && !h.unrescued:
			h.takeBack(ErrStopping)
			h.rescue(ErrLastDelivery)
		}
	}
}

func (m *Member) releaseAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	var discarded []error
	for _, h := range m.held {
		if h.state != ended && h.onLastDelivery() {
			r := h.record
			m.counts.discarded.Add(1)
			discarded = append(discarded, fmt.Errorf("the record at %s/%d offset %d was on its last delivery and could not be saved; "+
				"the broker will not deliver it again, but it is still in the log", r.Topic, r.Partition, r.Offset), h.rescueErr)
		}
		h.end(kgo.AckRelease, ErrStopping)
		h.forget()
	}
	if len(discarded) > 0 {
		m.run.Fail(errors.Join(discarded...))
	}
}

func (m *Member) readers() []*reader {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.copies == nil {
		return []*reader{m.source}
	}
	return []*reader{m.source, m.copies}
}

func (m *Member) flushAcks(ctx context.Context) error {
	readers := m.readers()
	errs := make([]error, len(readers))
	var flushing sync.WaitGroup
	for i, rd := range readers {
		flushing.Go(func() { errs[i] = rd.cl.FlushAcks(ctx) })
	}
	flushing.Wait()
	return errors.Join(errs...)
}
