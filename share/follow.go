package share

import (
	"context"
	"math/rand/v2"
	"time"
)

// The group's own topic has a reader of its own, which joins the group as one more
// member, and only while there are copies. Kafka deals out the partitions of all
// topics together when members subscribe alike: with that topic in every member's
// subscription, half of the members of a one-partition queue would get no records.

const (
	// linger is how long the reader of copies stays after the last one.
	linger = 30 * time.Second
	// groupSize is the brokers' default for group.share.max.size.
	groupSize = 200
)

// followCopies opens and closes the reader of copies.
func (m *Member) followCopies() {
	var wanted time.Time
	for {
		ctx, cancel := context.WithTimeout(m.run.Stopping, 10*time.Second)
		lag, err := m.lookAtOwn(ctx)
		if err != nil && !m.stopping() {
			m.fetchLog.Do(func() { m.log.Error("cannot look for copies; trying again", "topic", m.opts.GroupTopic, "error", err) })
		}
		m.mu.Lock()
		rd := m.copies
		if lag != 0 || time.Since(m.own.lastWrite) < time.Second || rd != nil && rd.held > 0 {
			wanted = time.Now()
		}
		m.mu.Unlock()
		switch want := time.Since(wanted) < linger; {
		case want && rd == nil && m.groupHasRoom(ctx):
			m.openCopyReader()
		case !want && rd != nil:
			m.dropCopyReader()
		}
		cancel()
		select {
		case <-m.run.Stopping.Done():
			return
		case <-m.own.lookNow:
		case <-time.After(time.Second):
		}
	}
}

func (m *Member) openCopyReader() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopping() {
		return
	}
	rd, err := m.openReader(true)
	if err != nil {
		m.run.Fail(err)
		return
	}
	m.copies = rd
	m.applyFlow()
}

func (m *Member) dropCopyReader() {
	m.mu.Lock()
	rd := m.copies
	if rd == nil || m.stopping() {
		m.mu.Unlock()
		return
	}
	rd.closed, m.copies = true, nil
	for _, h := range m.held {
		if h.reader == rd {
			m.lockLost(h)
		}
	}
	m.mu.Unlock()
	rd.close()
}

// groupHasRoom keeps readers of copies to about half of a large group's free places.
// All members ask at the same time, so chance decides which of them join.
func (m *Member) groupHasRoom(ctx context.Context) bool {
	c := m.takeCensus(ctx)
	places := max(2, (groupSize-c.ours-c.others)/2) - c.readers
	return rand.IntN(max(1, c.ours-c.readers)) < places //nolint:gosec // Nothing secret depends on it.
}
