package share

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/lifecycle"
)

// The causes with which a call's context is cancelled; see [context.Cause].
var (
	ErrLockLost    = errors.New("the record's lock was lost, and another member may have it")
	ErrHeldTooLong = errors.New("the record was held for longer than Share.MaxHold")
	ErrStopping    = lifecycle.ErrStopping // the same value in packages rebalance and share
)

// Delivery is a record on loan from the broker. It ends when it is accepted, or
// when its context does; after that its methods do nothing.
type Delivery struct {
	// Record is for reading its data. Its Context and its methods are the member's.
	Record *kgo.Record
	// Count is 1 for the record's first delivery to any member.
	Count int

	m      *Member
	intake *intake
	fetch  *fetch
	ctx    context.Context
	cancel context.CancelCauseFunc
	lock   time.Duration
	tried  chan struct{} // for a suspect: closed when it no longer takes up capacity

	// Guarded by Member.mu.
	since    time.Time
	queued   bool // as a suspect
	begun    bool
	active   bool          // it takes up capacity
	renewing time.Time     // its deadline when the renewal under way was asked for
	verdict  kgo.AckStatus // waits for that renewal
}

// place has no string and no padding, so that a map hashes it in one step.
type place struct {
	intake            *intake
	partition, offset int64
}

func (d *Delivery) place() place { return place{d.intake, int64(d.Record.Partition), d.Record.Offset} }

// Context ends with the delivery, and has the cause.
func (d *Delivery) Context() context.Context { return d.ctx }

// Begin says that a call for the record is starting. The first one restarts
// [Config.MaxHold], so that waiting for a worker does not shorten it.
func (d *Delivery) Begin() {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	if !d.begun {
		d.begun, d.since = true, time.Now()
	}
}

// Accept tells the broker that the record is done.
func (d *Delivery) Accept() {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.end(kgo.AckAccept, context.Canceled)
}

// Retrying says that the record failed and will be tried again by this member,
// which may take another in the meantime. Releasing it would not do: the broker
// redelivers at once, and uses up every delivery in milliseconds.
func (d *Delivery) Retrying() {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.standDown()
}

func (d *Delivery) standDown() {
	if !d.active {
		return
	}
	d.active = false
	d.intake.active--
	if d.tried != nil {
		close(d.tried)
	}
	d.m.applyFlow()
}

// end gives the broker the verdict, or with none just forgets the record.
func (d *Delivery) end(verdict kgo.AckStatus, cause error) {
	if d.ctx.Err() != nil {
		return
	}
	d.cancel(cause)
	// An answer sent while a renewal is under way can fail both.
	if d.verdict = verdict; d.renewing.IsZero() || verdict == 0 {
		d.forget()
	}
	d.standDown()
}

func (d *Delivery) forget() {
	m := d.m
	if m.held[d.place()] != d {
		return
	}
	delete(m.held, d.place())
	if d.fetch.held--; d.fetch.held == 0 {
		m.pinned -= d.fetch.bytes
	}
	if d.verdict != 0 {
		d.Record.Ack(d.verdict)
		// Acknowledgements ride on the next fetch. With none coming they would
		// wait a second.
		if m.full || d.intake.paused {
			lifecycle.Signal(m.flush)
		}
	}
}

func (m *Member) releaseAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, d := range m.held {
		d.end(kgo.AckRelease, ErrStopping)
		d.forget()
	}
}
