package share

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// franz-go's next poll accepts every record of the last one that is still
// undecided, and no option turns that off. A member that polls while calls run
// would lose their records in a crash. The poll finds a record's lock through
// its Context, so the hooks below hide that until the poll has passed over the
// record. That effect is not documented, so poll checks it on every record.

type hiddenKey struct{}

func (h clientHooks) OnFetchRecordBuffered(r *kgo.Record) {
	r.Context = context.WithValue(context.Background(), hiddenKey{}, r.Context)
	<-h.m.ready
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	// Counting here pauses the topic before the poll starts the next fetch.
	if in := h.m.intakes[r.Topic]; in != nil {
		in.active++
		h.m.applyPause(in)
	}
}

// OnFetchRecordUnbuffered also sees the records of paused topics, which the
// poll leaves out.
func (h clientHooks) OnFetchRecordUnbuffered(r *kgo.Record, polled bool) {
	m := h.m
	m.mu.Lock()
	defer m.mu.Unlock()
	switch in := m.intakes[r.Topic]; {
	case in == nil:
	case polled:
		if m.polled = append(m.polled, r); m.interrupt != nil {
			m.interrupt() // or a poll that has left them all out would go on waiting
		}
	default:
		in.active--
	}
}

// fetch is the response that a poll's records keep in memory.
type fetch struct {
	bytes int64
	held  int
}

func (m *Member) poll(ctx context.Context) {
	for ctx.Err() == nil {
		pollCtx, cancel := context.WithCancel(ctx)
		m.mu.Lock()
		m.interrupt = cancel
		m.mu.Unlock()
		fetches := m.cl.PollFetches(pollCtx)
		cancel()
		m.mu.Lock()
		records := m.polled
		m.polled = nil
		m.mu.Unlock()
		if !reveal(records) {
			m.fail(errors.New("this version of franz-go would accept share records before they are handled: use the one in keyweir's go.mod, or upgrade keyweir"))
			m.cl.MarkAcks(kgo.AckRelease)
			return
		}
		for _, d := range m.hold(records) {
			m.work.Add(d)
		}
		for _, e := range fetches.Errors() {
			m.fetchFailed(e)
		}
	}
}

func reveal(records []*kgo.Record) bool {
	for _, r := range records {
		original, ok := r.Context.Value(hiddenKey{}).(context.Context)
		if !ok || r.DeliveryCount() != 0 {
			return false
		}
		if r.Context = original; r.DeliveryCount() == 0 {
			return false
		}
	}
	return true
}

// hold takes charge of the records, and returns those that can run now.
func (m *Member) hold(records []*kgo.Record) (ready []*Delivery) {
	if len(records) == 0 {
		return nil
	}
	now, f := time.Now(), &fetch{bytes: m.lastFetch.Load(), held: len(records)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pinned += f.bytes
	m.worked = true
	for _, r := range records {
		d := &Delivery{
			Record: r, Count: int(r.DeliveryCount()), m: m, intake: m.intakes[r.Topic], fetch: f,
			lock: r.AcquisitionDeadline().Sub(now), since: now, active: true,
		}
		d.ctx, d.cancel = context.WithCancelCause(context.WithoutCancel(m.life))
		if earlier := m.held[d.place()]; earlier != nil {
			m.lockLost(earlier)
		}
		m.held[d.place()] = d
		if d.Count > 1 {
			m.counts.redeliveries.Add(1)
		}
		switch {
		case r.Attrs.IsControl():
			d.end(kgo.AckAccept, context.Canceled)
		case d.Count >= m.limit:
			m.rescues.Go(func() { m.rescue(d) })
		case m.stop.Err() != nil: // released with the rest
		case d.Count >= max(2, m.limit-2):
			m.suspect(d)
		default:
			ready = append(ready, d)
		}
	}
	return ready
}

// intake is the flow of one topic's records into the member.
type intake struct {
	topic     string
	capacity  int
	active    int // records that are on their way, waiting to start or running
	paused    bool
	outageAt  time.Time // when an outage was last seen
	suspects  []*Delivery
	suspected chan struct{}
}

func (m *Member) reflow() {
	for _, in := range m.intakes {
		capacity, outage := m.work.Capacity(in.topic)
		m.mu.Lock()
		if in.capacity = capacity; outage {
			in.outageAt = time.Now()
		}
		m.applyPause(in)
		m.mu.Unlock()
	}
}

// applyPause fetches a quarter ahead of the capacity, to cover the round trip.
// Taking more would keep records from idle members and use up their deliveries.
func (m *Member) applyPause(in *intake) {
	pause := in.active >= in.capacity+in.capacity/4 || len(in.suspects) > 0 ||
		m.pinned >= m.opts.BufferBytes || m.stop.Err() != nil
	if pause == in.paused {
		return
	}
	if in.paused = pause; pause {
		m.cl.PauseFetchTopics(in.topic)
		signal(m.flush)
	} else {
		m.cl.ResumeFetchTopics(in.topic)
	}
}
