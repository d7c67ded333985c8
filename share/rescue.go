package share

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/twmb/franz-go/pkg/kgo"
)

// maxOverruns is how many of a record's calls may outlast Config.MaxHold.
const maxOverruns = 4

// givenUp returns why the record is to get no further call, or nil.
func (h *held) givenUp() error {
	switch {
	case h.stage >= guilty:
		return ErrEndsProcess
	case h.overruns >= maxOverruns:
		return ErrHeldTooLong
	case h.onLastDelivery() && !h.hopesForCopy() && !h.unrescued:
		return ErrLastDelivery
	}
	return nil
}

// rescue gives the record to Work.Rescue until that succeeds.
func (h *held) rescue(reason error) {
	m, d := h.m, h.lend(rescuing, reason)
	go func() { // the stop waits for it by its state, since the Work may ignore the context
		ctx, cancel := context.WithCancel(d.ctx)
		defer cancel()
		defer context.AfterFunc(m.run.StoreEnd, cancel)()
		waits := backoff.NewExponentialBackOff()
		waits.MaxInterval = 10 * time.Second
		_, err := backoff.Retry(ctx, func() (any, error) {
			err := m.work.Rescue(ctx, d)
			if declines(err, reason) {
				return nil, backoff.Permanent(err)
			}
			d.change(func(h *held) { h.rescueErr = err })
			return nil, err
		}, backoff.WithBackOff(waits), backoff.WithMaxElapsedTime(0))
		err = backoff.LastError(err)
		d.change(func(h *held) {
			switch {
			case err == nil:
				h.end(kgo.AckAccept, context.Canceled)
			case declines(err, reason):
				h.keepUnrescued(reason)
			}
		})
	}()
}

// declines reports whether Work.Rescue has answered that it has no safe place for the record.
func declines(err, reason error) bool {
	return errors.Is(err, reason) && !errors.Is(reason, ErrHeldTooLong)
}

// keepUnrescued takes the record back. The dispatcher then runs one that is on its last
// delivery, and leaves one that ends the process to wait as any other copy does.
func (h *held) keepUnrescued(reason error) {
	r := h.record
	log := h.m.log.With("topic", r.Topic, "partition", r.Partition, "offset", r.Offset)
	if h.stage >= guilty {
		log.Error("the process died twice with only this record running, so it waits in the group's own topic and is not run: " +
			"set DeadLetter.Topic to move it there")
	} else {
		log.Warn("a record is on its last delivery: if that ends unfinished, the broker will not deliver it again")
	}
	h.takeBack(reason)
	h.unrescued, h.stage = true, max(h.stage, amongOthers)
	h.become(parked)
}
