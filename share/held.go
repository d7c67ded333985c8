package share

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/lifecycle"
)

// state is what a member is doing with a record whose lock it has.
//
//	parked   -> lent      it is due, or its trial begins
//	lent     -> retrying  Delivery.Retrying; Begin leads back
//	lent     -> resting   Delivery.RetryAfter; Begin leads back
//	any      -> copying   it is set aside
//	copying  -> parked    the copy could not be written
//	parked   -> rescuing  it is given up
//	rescuing -> parked    the Work has no safe place for it
//	any      -> ended     it is accepted or released, or its lock is lost
type state uint8

const (
	ended    state = iota
	parked         // the member keeps it from the Work
	lent           // the Work has it, waiting for a worker or running
	retrying       // the Work has it and will try again, at a time of its own
	resting        // the Work has it and will try again when it is due
	copying        // it is being written to the group's own topic
	rescuing       // it is with Work.Rescue
	states
)

// held is a record whose lock the member has. Member.mu guards all that changes,
// and is held for every method.
type held struct {
	m        *Member
	reader   *reader
	lock     *kgo.Record // as it was fetched
	record   *kgo.Record // as the Work sees it: the same, unless lock is a copy
	intake   *intake     // nil for a copy that is not for this member to run
	fetch    *fetch
	lockTime time.Duration
	history

	state     state
	loan      *Delivery // while the Work has it
	firstLoan Delivery  // saves an allocation
	arrived   time.Time
	since     time.Time // for Config.MaxHold
	begun     bool
	firstWait time.Time

	tooLarge  bool      // for the group's own topic
	nextCopy  time.Time // after a failed write
	urgent    bool      // it counts in Member.urgent
	unrescued bool      // Work.Rescue has no safe place for it
	rescueErr error     // the last from Work.Rescue

	renewing time.Time     // its deadline when the renewal under way was asked for
	verdict  kgo.AckStatus // waits for that renewal
}

// place has no string and no padding, so that a map hashes it in one step.
type place struct {
	source            *intake // nil for the group's own topic
	partition, offset int64
}

func (h *held) place() place {
	at := place{h.intake, int64(h.lock.Partition), h.lock.Offset}
	if h.isCopy() {
		at.source = nil
	}
	return at
}

func (h *held) isCopy() bool { return h.reader.ofCopies }

// count is the broker's count of deliveries, which a copy starts afresh.
func (h *held) count() int { return int(h.lock.DeliveryCount()) }

func (h *held) onLastDelivery() bool { return h.count() >= h.m.limits.deliveries }

// become changes the state, and all that is counted by it.
func (h *held) become(next state) {
	m, was := h.m, h.state
	if was == next {
		return
	}
	h.state = next
	m.inState[was]--
	m.inState[next]++
	if next == lent {
		h.intake.active++
	} else if was == lent {
		h.intake.active--
	}
	if was == copying && h.urgent {
		h.urgent = false
		m.urgent--
	}
	if next != lent && len(m.trials) > 0 && slices.Contains(m.trials, h) {
		m.trials = slices.DeleteFunc(m.trials, func(other *held) bool { return other == h })
		h.trial = false
	}
	if m.inState[parked] > 0 && (next == parked || m.eager) || !m.holdUntil.IsZero() {
		lifecycle.Signal(m.dispatchNow)
	}
	if was == copying || was == rescuing {
		lifecycle.Signal(m.settled)
	}
	m.applyFlow()
}

// lend returns a new delivery, which the caller gives to the Work once it has
// let go of the member's lock.
func (h *held) lend(next state, reason error) *Delivery {
	d := &h.firstLoan
	if d.held != nil {
		d = new(Delivery)
	}
	*d = Delivery{Record: h.record, Count: int(h.deliveries), Tries: h.tries, Reason: reason, held: h}
	d.ctx, d.cancel = context.WithCancelCause(h.m.values)
	h.loan, h.begun = d, false
	h.become(next)
	return d
}

func (h *held) takeBack(cause error) {
	if h.loan != nil {
		h.loan.cancel(cause)
		h.loan = nil
	}
}

// end gives the broker the verdict, or with none just forgets the record.
func (h *held) end(verdict kgo.AckStatus, cause error) {
	if h.state == ended {
		return
	}
	h.takeBack(cause)
	// An answer sent while a renewal is under way can fail both.
	if h.verdict = verdict; h.renewing.IsZero() || verdict == 0 {
		h.forget()
	}
	h.become(ended)
}

func (h *held) forget() {
	m, rd := h.m, h.reader
	if m.held[h.place()] != h {
		return
	}
	delete(m.held, h.place())
	rd.held--
	h.fetch.held--
	if h.fetch.held == 0 {
		rd.pinned -= h.fetch.bytes
	}
	if h.verdict != 0 {
		h.lock.Ack(h.verdict)
		// Acknowledgements ride on the next fetch. With none coming they would
		// wait a second.
		if rd.full || !rd.ofCopies && h.intake.paused {
			lifecycle.Signal(rd.flush)
		}
	}
}
