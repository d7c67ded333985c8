package share

import "github.com/keyweir/keyweir/internal/lifecycle"

// intake is the flow of one topic's records into the member.
type intake struct {
	topic    string
	capacity int
	active   int // records that are waiting to start or running
	paused   bool
	outage   bool
}

// hasRoom allows about a quarter more than the capacity, to cover a fetch's round trip.
// More would keep records from idle members and use up their deliveries.
func (in *intake) hasRoom() bool {
	return in.active < in.capacity+max(in.capacity/4, min(in.capacity/2, 2))
}

func (m *Member) reflow() {
	for _, in := range m.intakes {
		capacity, outage := m.work.Capacity(in.topic)
		m.mu.Lock()
		in.capacity, in.outage = capacity, outage
		m.mu.Unlock()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.applyFlow()
	lifecycle.Signal(m.pollNow) // errors come with no hook
}

// applyFlow stops polling when no topic has room. A topic is paused only when
// that is not enough to hold it back.
func (m *Member) applyFlow() {
	stopping, anyRoom := m.run.Stopping.Err() != nil, false
	for _, in := range m.intakes {
		anyRoom = anyRoom || in.hasRoom()
	}
	was := m.full
	if m.full = !anyRoom || stopping || len(m.suspects) > 0 || m.pinned >= m.opts.BufferBytes; m.full && !was {
		lifecycle.Signal(m.flush)
	} else if was && !m.full {
		lifecycle.Signal(m.pollNow)
	}
	for _, in := range m.intakes {
		pause := stopping || in.capacity == 0 || !m.full && !in.hasRoom()
		switch {
		case pause && !in.paused:
			m.cl.PauseFetchTopics(in.topic)
			lifecycle.Signal(m.flush)
		case !pause && in.paused:
			m.cl.ResumeFetchTopics(in.topic)
		}
		in.paused = pause
	}
}
