package share

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/lifecycle"
)

// intake is the flow of one topic's records, and of their copies, into the member.
type intake struct {
	topic        string
	capacity     int
	active       int // records that are waiting to start or running
	overdue      int // copies that wait for room
	paused       bool
	outage       bool
	lastCapacity time.Time       // when the capacity was last above 0
	nextProbe    time.Time       // for the next copy in an outage
	highest      map[int32]int64 // the offset last fetched from each partition
}

// limit is about a quarter more than the capacity, to cover a fetch's round trip.
// More would keep records from idle members.
func (in *intake) limit() int { return in.capacity + max(in.capacity/4, min(in.capacity/2, 2)) }

func (in *intake) hasRoom() bool { return in.active+in.overdue < in.limit() }

func (in *intake) saw(r *kgo.Record) {
	in.highest[r.Partition] = max(in.highest[r.Partition], r.Offset)
}

func (m *Member) reflow() {
	for _, in := range m.intakeList {
		capacity, outage := m.work.Capacity(in.topic)
		m.mu.Lock()
		in.capacity, in.outage = capacity, outage
		if capacity > 0 || in.lastCapacity.IsZero() {
			in.lastCapacity = time.Now()
		}
		m.mu.Unlock()
	}
	m.mu.Lock()
	m.applyFlow()
	if m.inState[parked]+m.inState[resting] > 0 || m.quieting || !m.holdUntil.IsZero() || !m.awaitTrialUntil.IsZero() {
		m.wake()
	}
	m.mu.Unlock()
	for _, rd := range m.readers() {
		lifecycle.Signal(rd.pollNow) // errors come with no hook
	}
}

// applyFlow stops polling when no topic has room. A topic is paused only when
// that is not enough to hold it back.
func (m *Member) applyFlow() {
	stopping, anyRoom := m.stopping(), false
	for _, in := range m.intakeList {
		anyRoom = anyRoom || in.hasRoom()
	}
	// Records that the dispatcher has yet to see do not count as active.
	unseen := !m.holdUntil.IsZero() || m.unreviewed > 0
	pinned := m.source.pinned
	if rd := m.copies; rd != nil {
		// Waiting copies get half of the memory, so that they never stop other work.
		pinned += min(rd.pinned, m.opts.BufferBytes/2)
		awaitsTrial := m.promoting != nil || !m.awaitTrialUntil.IsZero()
		rd.setFull(stopping || !awaitsTrial && (!anyRoom || unseen || m.quieting || rd.pinned >= m.opts.BufferBytes/2))
		if stopping && !rd.paused {
			rd.paused = true
			rd.cl.PauseFetchTopics(m.opts.GroupTopic)
		}
	}
	rd := m.source
	rd.setFull(stopping || !anyRoom || unseen || m.quieting || pinned >= m.opts.BufferBytes)
	for _, in := range m.intakeList {
		pause := stopping || in.capacity == 0 || !rd.full && !in.hasRoom()
		switch {
		case pause && !in.paused:
			rd.cl.PauseFetchTopics(in.topic)
			lifecycle.Signal(rd.flush)
		case !pause && in.paused:
			rd.cl.ResumeFetchTopics(in.topic)
		}
		in.paused = pause
	}
}

func (rd *reader) setFull(full bool) {
	if full && !rd.full {
		lifecycle.Signal(rd.flush)
	} else if rd.full && !full {
		lifecycle.Signal(rd.pollNow)
	}
	rd.full = full
}
