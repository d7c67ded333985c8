package share

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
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
	in := d.intake
	d.tried = make(chan struct{})
	in.suspects = append(in.suspects, d)
	m.applyPause(in)
	signal(in.suspected)
}

func (m *Member) trySuspects(in *intake) {
	for m.stop.Err() == nil {
		d := m.nextSuspect(in)
		if d == nil {
			select {
			case <-in.suspected:
			case <-m.stop.Done():
			}
			continue
		}
		ctx, cancel := context.WithTimeout(m.stop, trial)
		// What has finished must be on the broker before the next one can crash us.
		_ = m.cl.FlushAcks(ctx)
		m.work.Add(d)
		select {
		case <-d.tried:
		case <-ctx.Done():
		}
		cancel()
		m.mu.Lock()
		in.suspects = slices.DeleteFunc(in.suspects, func(other *Delivery) bool { return other == d })
		m.applyPause(in)
		m.mu.Unlock()
	}
}

func (m *Member) nextSuspect(in *intake) *Delivery {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(in.suspects) == 0 {
		return nil
	}
	d := slices.MinFunc(in.suspects, func(a, b *Delivery) int {
		order := cmp.Or(cmp.Compare(a.Record.Partition, b.Record.Partition), cmp.Compare(a.Record.Offset, b.Record.Offset))
		if a.Count == m.limit-1 {
			order = -order
		}
		return cmp.Or(cmp.Compare(a.Count, b.Count), order)
	})
	d.since = time.Now() // waiting for its turn was not the record's doing
	return d
}

// rescue handles a last delivery, after which the broker would discard the record.
func (m *Member) rescue(d *Delivery) {
	ctx := m.rescueEnd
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
	m.fail(fmt.Errorf("the record at %s/%d offset %d was on its last delivery and could not be saved; the broker will not deliver it again, but it is still in the log: %w",
		r.Topic, r.Partition, r.Offset, last))
}
