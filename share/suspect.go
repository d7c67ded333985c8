package share

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/keyweir/keyweir/internal/lifecycle"
)

// A record that crashes its process is charged a delivery each time, and so is
// every record held beside it. To tell them apart, records on the two deliveries
// before their last are suspects: they start one at a time, with nothing more
// being fetched, first in rising and then in falling order of offset. The first
// pass finishes the neighbours before the culprit and the second those after it,
// so that only the culprit reaches its last delivery.

// trial is how long a suspect runs alone. A slow one must not hold up the rest.
const trial = 5 * time.Second

// suspect runs under the member's lock.
func (m *Member) suspect(d *Delivery) {
	d.tried, d.queued = make(chan struct{}), true
	m.suspects = append(m.suspects, d)
	lifecycle.Signal(m.suspected)
}

func (m *Member) trySuspects() {
	for m.run.Stopping.Err() == nil {
		d := m.nextSuspect()
		if d == nil {
			select {
			case <-m.suspected:
				time.Sleep(renewTick) // the rest of its fetch is right behind it
			case <-m.run.Stopping.Done():
			}
			continue
		}
		ctx, cancel := context.WithTimeout(m.run.Stopping, trial)
		// What has finished must be on the broker before the next one can crash us.
		_ = m.cl.FlushAcks(ctx)
		m.work.Add(d)
		select {
		case <-d.tried:
		case <-ctx.Done():
		}
		cancel()
		m.mu.Lock()
		m.suspects = slices.DeleteFunc(m.suspects, func(other *Delivery) bool { return other == d })
		m.applyFlow()
		m.mu.Unlock()
	}
}

func (m *Member) nextSuspect() *Delivery {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.suspects) == 0 {
		return nil
	}
	d := slices.MinFunc(m.suspects, func(a, b *Delivery) int {
		order := cmp.Or(cmp.Compare(a.Record.Topic, b.Record.Topic), cmp.Compare(a.Record.Partition, b.Record.Partition), cmp.Compare(a.Record.Offset, b.Record.Offset))
		if a.Count == m.limit-1 {
			order = -order
		}
		return cmp.Or(cmp.Compare(a.Count, b.Count), order)
	})
	d.queued = false
	return d
}

// rescue handles a last delivery, after which the broker would discard the record.
func (m *Member) rescue(d *Delivery) {
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.rescuing--
		lifecycle.Signal(m.rescued)
	}()
	ctx := m.run.CleanupEnd
	var last error
	waits := backoff.NewExponentialBackOff(backoff.WithMaxInterval(10*time.Second), backoff.WithMaxElapsedTime(0))
	if backoff.Retry(func() error {
		last = m.work.Rescue(ctx, d)
		return last
	}, backoff.WithContext(waits, ctx)) == nil {
		d.Accept()
		return
	}
	r := d.Record
	m.run.Fail(fmt.Errorf("the record at %s/%d offset %d was on its last delivery and could not be saved; the broker will not deliver it again, but it is still in the log: %w",
		r.Topic, r.Partition, r.Offset, last))
}

// awaitRescues gives up on one that ignores its context.
func (m *Member) awaitRescues() {
	overdue := m.run.CleanupEnd.Done()
	var grace <-chan time.Time
	for {
		m.mu.Lock()
		left := m.rescuing
		m.mu.Unlock()
		if left == 0 {
			return
		}
		select {
		case <-m.rescued:
		case <-overdue:
			overdue, grace = nil, time.After(500*time.Millisecond)
		case <-grace:
			return
		}
	}
}
