package share

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/lifecycle"
	"github.com/keyweir/keyweir/internal/replay"
)

// The member takes records from franz-go's hook as they are buffered, and polls
// only to let the next fetch go, for two reasons.
//
// A poll accepts every record of the last one that is still undecided, and no
// option turns that off, so a member that polls while calls run would lose their
// records in a crash. The poll finds a record's lock through its Context, which
// is therefore hidden during the poll. That effect is not documented, so it is
// checked on every record.
//
// And a fetch that is not polled holds the next one back without pausing. A
// pause takes the partitions out of the broker's share session. If the group's
// last member then crashes, Kafka forgets that its records were delivered, and
// one that crashes its process would do so for ever.

// fetch is a response, which its records keep in memory.
type fetch struct {
	bytes int64
	held  int
}

// clientHooks receives franz-go's hooks.
type clientHooks struct{ m *Member }

func (h clientHooks) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	switch {
	case e2e.Err() != nil:
	case kmsg.Key(key) == kmsg.ShareGroupHeartbeat:
		h.m.answered.Store(time.Now().UnixNano())
	case kmsg.Key(key) == kmsg.ShareFetch:
		h.m.lastFetch.Store(&fetch{bytes: int64(e2e.BytesRead)})
	}
}

func (h clientHooks) OnFetchRecordBuffered(r *kgo.Record) {
	<-h.m.ready
	if d := h.m.hold(r); d != nil {
		h.m.work.Add(d)
	}
	lifecycle.Signal(h.m.pollNow)
}

// OnFetchRecordUnbuffered runs inside a poll, and so under the member's lock.
func (h clientHooks) OnFetchRecordUnbuffered(r *kgo.Record, _ bool) {
	h.m.unbufferedMu.Lock()
	defer h.m.unbufferedMu.Unlock()
	h.m.unbuffered = append(h.m.unbuffered, r)
}

// hold takes charge of a record, and returns it if it can run now.
func (m *Member) hold(r *kgo.Record) *Delivery {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	d := &Delivery{
		Record: r, Count: int(r.DeliveryCount()), m: m, intake: m.intakes[r.Topic], fetch: m.lastFetch.Load(),
		lock: r.AcquisitionDeadline().Sub(now), since: now, active: true,
	}
	d.ctx, d.cancel = context.WithCancelCause(m.values)
	if earlier := m.held[d.place()]; earlier != nil {
		m.lockLost(earlier)
	}
	m.held[d.place()], m.unpolled[r], m.worked = d, r.Context, true
	d.intake.active++
	if d.fetch.held++; d.fetch.held == 1 {
		m.pinned += d.fetch.bytes
	}
	if d.Count > 1 {
		m.counts.redeliveries.Add(1)
	}
	defer m.applyFlow()
	switch {
	case r.Attrs.IsControl(), replay.PassOver(r, m.opts.Group):
		d.end(kgo.AckAccept, context.Canceled)
	case d.Count >= m.limit:
		m.rescuing++
		go m.rescue(d)
	case m.run.Stopping.Err() != nil: // released with the rest
	case d.Count >= max(2, m.limit-2):
		m.suspect(d)
	default:
		return d
	}
	return nil
}

func (m *Member) pollWhenAsked() {
	for {
		select {
		case <-m.run.Stopping.Done():
			return
		case <-m.pollNow:
		}
		// A fetch can be polled only a moment after its last record's hook.
		for tries := 0; m.poll() && tries < 20; tries++ {
			if runtime.Gosched(); tries >= 10 {
				time.Sleep(time.Millisecond)
			}
		}
	}
}

// poll lets the next fetches go if there is room, and reports whether one is
// still to be let go.
func (m *Member) poll() (again bool) {
	m.mu.Lock()
	if m.full && len(m.unpolled) > 0 {
		m.mu.Unlock()
		return false
	}
	hidden := true
	for r := range m.unpolled {
		r.Context = context.Background()
		hidden = hidden && r.DeliveryCount() == 0
	}
	var fetches kgo.Fetches
	if hidden {
		fetches = m.cl.PollFetches(nil) //nolint:staticcheck // A nil context is how franz-go polls without waiting.
	}
	for r, original := range m.unpolled {
		r.Context = original
	}
	m.unbufferedMu.Lock()
	for _, r := range m.unbuffered {
		delete(m.unpolled, r)
	}
	m.unbuffered = nil
	m.unbufferedMu.Unlock()
	again = len(m.unpolled) > 0
	m.mu.Unlock()

	if !hidden {
		m.run.Fail(errors.New("this version of franz-go would accept share records before they are handled: use the one in keyweir's go.mod, or upgrade keyweir"))
		return false
	}
	for _, e := range fetches.Errors() {
		m.fetchFailed(e)
	}
	return again
}
