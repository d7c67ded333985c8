package share

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/lifecycle"
)

// The causes with which a delivery's context is cancelled; see [context.Cause].
var (
	ErrLockLost    = errors.New("the record's lock was lost, and another member may have it")
	ErrHeldTooLong = errors.New("the record was held for longer than Share.MaxHold")
	ErrSetAside    = errors.New("the record waits in the group's own topic, and will be delivered again")
	ErrStopping    = lifecycle.ErrStopping // the same value in packages rebalance and share
)

// The reasons for [Work.Rescue], beside [ErrHeldTooLong].
var (
	ErrEndsProcess  = errors.New("the process died twice with only this record running")
	ErrLastDelivery = errors.New("the record is on its last delivery, and could not be copied to the group's own topic")
)

// Delivery is a record on loan from the broker. It ends when it is accepted, or
// when its context does; after that its methods do nothing.
type Delivery struct {
	// Record is for reading its data. Its Context and its methods are the member's.
	// A record that comes back through the group's own topic looks as it first did.
	Record *kgo.Record
	// Count is 1 for the record's first delivery to any member.
	Count int
	// Tries is what an earlier delivery passed to RetryAfter, if the record has
	// been through the group's own topic since.
	Tries Tries
	// Reason says why the record is given to [Work.Rescue]. Otherwise it is nil.
	Reason error

	held   *held
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// Tries are a [Work]'s counts for one record, which the member keeps for it.
type Tries struct {
	// Failed counts calls that did not succeed. The member adds 1 for each
	// delivery that went back to the broker or outlasted [Config.MaxHold].
	Failed   int32
	Blamed   int32 // failures that count towards giving up on the record
	Waits    int32 // calls that found a dependency down
	MaxBatch int32 // the largest batch that it may be in, or 0 for any
	// InOutage says that it last failed in an outage. The member also sets it on a
	// record that it copies while [Work.Capacity] reports one.
	InOutage bool
}

// Context ends with the delivery, and has the cause.
func (d *Delivery) Context() context.Context { return d.ctx }

// Begin says that a call for the record is starting. [Config.MaxHold] counts
// from the first one, and from the first after each RetryAfter.
func (d *Delivery) Begin() {
	d.change(func(h *held) {
		if !h.begun {
			h.begun, h.since = true, time.Now()
		}
		h.become(lent)
	})
}

// Accept tells the broker that the record is done.
func (d *Delivery) Accept() {
	d.change(func(h *held) { h.end(kgo.AckAccept, context.Canceled) })
}

// Retrying says that the record failed and will be tried again by this member,
// which may take another in the meantime. The record stays held, and so stops its
// partition 2,000 offsets later: for a wait that may be long, use RetryAfter.
func (d *Delivery) Retrying() {
	d.change(func(h *held) { h.become(retrying) })
}

// RetryAfter says that the record is to run again after wait, and that the Work
// will call Begin before it does. It costs the record nothing.
//
// If the wait is or becomes long, the member ends the delivery with [ErrSetAside],
// perhaps before RetryAfter returns. When the wait is over, some member gets a new
// delivery with these tries.
func (d *Delivery) RetryAfter(wait time.Duration, tries Tries) {
	d.change(func(h *held) {
		now := time.Now()
		if h.firstWait.IsZero() {
			h.firstWait = now
		}
		// The process has outlived a call for it, so it is no suspect. A trial copy
		// must be replaced at once, or another record's crash would count against it.
		wasOnTrial := h.trial
		h.become(resting)
		h.tries, h.due, h.begun = tries, now.Add(wait), false
		h.stage, h.lost = unsuspected, time.Time{}
		if h.canCopy(now) && (wasOnTrial || wait >= longWait || h.m.quieting) {
			h.setAside(ErrSetAside)
		}
	})
}

func (d *Delivery) change(do func(*held)) {
	m := d.held.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if d.held.loan == d {
		do(d.held)
	}
}
