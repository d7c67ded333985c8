package share

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// roundBytes bounds a batch of copies, unless it has only one. A batch that is too
// large fails as a whole, and a held copy keeps its whole batch in memory.
const roundBytes = 64 << 10

// pendingCopy is a copy on its way to the group's own topic.
type pendingCopy struct {
	of     *held // nil for a record that is not held
	record *kgo.Record
}

// hopesForCopy reports whether the record can be copied, now or soon.
func (h *held) hopesForCopy() bool { return h.m.own.access != refused && !h.tooLarge }

func (h *held) canCopy(now time.Time) bool {
	return h.m.own.access == granted && !h.tooLarge && !now.Before(h.nextCopy)
}

// setAside takes the record from the Work and has it copied. It is accepted only
// once the broker has the copy.
func (h *held) setAside(cause error) {
	m := h.m
	h.takeBack(cause)
	h.become(copying)
	record := &kgo.Record{Key: h.lock.Key, Value: h.lock.Value, Headers: h.lock.Headers}
	if h.intake != nil {
		h.tries.InOutage = h.tries.InOutage || h.intake.outage
		record = makeCopy(m.opts.Group, h.record, h.history)
	}
	m.toCopy = append(m.toCopy, pendingCopy{h, record})
	lifecycle.Signal(m.copyNow)
}

// setAsideFirst is for a record that one more crash would harm. No call starts
// until it is safe, or a second has passed.
func (h *held) setAsideFirst(now time.Time) {
	h.setAside(ErrSetAside)
	h.urgent = true
	h.m.urgent++
	h.m.holdUntil = now.Add(time.Second)
}

func (m *Member) writeCopies() {
	for {
		select {
		case <-m.life.Done():
			return
		case <-m.copyNow:
		}
		for round := m.nextRound(); len(round) > 0; round = m.nextRound() {
			m.writeRound(round)
		}
	}
}

func (m *Member) nextRound() []pendingCopy {
	m.mu.Lock()
	defer m.mu.Unlock()
	var round []pendingCopy
	taken, bytes := 0, 0
	for _, c := range m.toCopy {
		bytes += len(c.record.Key) + len(c.record.Value)
		for _, header := range c.record.Headers {
			bytes += len(header.Key) + len(header.Value)
		}
		if bytes > roundBytes && len(round) > 0 {
			break
		}
		taken++
		if c.of == nil || c.of.state == copying {
			round = append(round, c)
		}
	}
	m.toCopy = slices.Delete(m.toCopy, 0, taken)
	m.writing = len(round) > 0
	lifecycle.Signal(m.settled)
	return round
}

func (m *Member) writeRound(round []pendingCopy) {
	records := make([]*kgo.Record, len(round))
	for i, c := range round {
		c.record.Topic, records[i] = m.opts.GroupTopic, c.record
	}
	failures := map[*kgo.Record]error{}
	for _, result := range m.own.cl.Load().ProduceSync(m.life, records...) {
		failures[result.Record] = result.Err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	for _, c := range round {
		err := failures[c.record]
		if err == nil {
			m.own.end, m.own.lastWrite = max(m.own.end, c.record.Offset+1), now
		} else if m.life.Err() == nil {
			m.copyFailed(err)
		}
		if c.of != nil {
			c.of.afterCopy(err, now)
		}
	}
	if m.copies == nil {
		lifecycle.Signal(m.own.lookNow)
	}
}

func (h *held) afterCopy(err error, now time.Time) {
	m := h.m
	switch {
	case err == nil:
		m.counts.copies.Add(1)
		if m.promoting == h {
			m.trialWritten(now)
		}
		h.end(kgo.AckAccept, context.Canceled)
		lifecycle.Signal(h.reader.flush)
	case h.state == copying:
		if h.trial {
			h.trial, h.due = false, time.Time{}
		}
		h.tooLarge, h.nextCopy = isTooLarge(err), now.Add(time.Second)
		h.become(parked)
	}
}

func isTooLarge(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

func (m *Member) copyFailed(err error) {
	m.counts.copyFailures.Add(1)
	remedy := "trying again"
	switch {
	case isTooLarge(err):
		remedy = "raise that topic's max.message.bytes"
	case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.ClusterAuthorizationFailed):
		remedy = "have an administrator run: " + client.GrantOwnTopic(m.opts.GroupTopic)
		m.own.access, m.own.nextSetUp = refused, time.Now().Add(setUpInterval)
	}
	m.copyLog.Do(func() {
		m.log.Error("cannot copy a record to the group's own topic, so it stays held; "+remedy, "topic", m.opts.GroupTopic, "error", err)
	})
}
