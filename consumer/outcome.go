package consumer

import (
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/share"
)

// history is what is known of a record beyond its bytes. In a consumer group a
// record has none until it fails.
type history struct {
	failed   int // calls that held it
	blamed   int // those of them that failed because of it
	waits    backoff.BackOff
	dead     error // why it is to be a dead letter
	delivery *share.Delivery
}

func historyOf(r *sched.Record) *history {
	if r.State == nil {
		r.State = new(history)
	}
	return r.State.(*history)
}

func attemptOf(r *sched.Record) int {
	if r.State == nil {
		return 1
	}
	return historyOf(r).failed + 1
}

func deliveryOf(r *sched.Record) *share.Delivery {
	if r.State == nil {
		return nil
	}
	return historyOf(r).delivery
}

// gone reports whether the record's share delivery has ended.
func (h *history) gone() bool { return h.delivery != nil && h.delivery.Context().Err() != nil }

// settled reports whether the handler has seen the last of the record.
func settled(r *sched.Record) bool {
	h := historyOf(r)
	return h.dead != nil || h.gone()
}

// dismissIfGone lets go of a record whose share delivery has ended.
func dismissIfGone(r *sched.Record) {
	if r.State != nil && historyOf(r).gone() {
		r.Done = true // here, that is: the broker will deliver it again
	}
}

// dead reports whether the record is waiting to become a dead letter.
func dead(r *sched.Record) bool { return r.State != nil && !r.Done && historyOf(r).dead != nil }

func (rt *route) done(r *sched.Record) {
	r.Done = true
	if d := deliveryOf(r); d != nil {
		d.Accept()
	}
}

// judge applies the result of a call to the records that the handler was given.
func (rt *route) judge(call *sched.Call, given []*sched.Record, err error) {
	if len(given) == 0 {
		return
	}
	if err == nil {
		for _, r := range given {
			rt.done(r)
		}
		rt.succeeded(call)
		return
	}
	if each, ok := errors.AsType[*recordErrors](err); ok {
		rt.judgeEach(call, given, each.BatchErrors)
		return
	}
	switch {
	case errors.Is(err, errCutShort):
	case errors.Is(err, errSkipped):
		rt.done(given[0])
	case errors.Is(err, ErrUnavailable):
		rt.unavailable(call, err)
	case len(given) > 1:
		rt.batchFailed(call, given, err)
	case rt.one == nil:
		// It stays alone, or it would fail a batch of strangers.
		if wait := rt.blame(given[0], err); !dead(given[0]) {
			call.RetryTogether(wait, false)
		}
	default:
		given[0].RetryAfter(rt.blame(given[0], err))
	}
}

func (rt *route) judgeEach(call *sched.Call, given []*sched.Record, each BatchErrors) {
	var outage error
	failedKeys, anyDone := map[any]bool{}, false
	for i, r := range given {
		switch err := each[i]; {
		case len(failedKeys) > 0 && failedKeys[r.Chain()]:
			continue
		case err == nil:
			rt.done(r)
			anyDone = true
			continue
		case errors.Is(err, ErrUnavailable):
			outage = err
		default:
			r.RetryAfter(rt.blame(r, err))
		}
		failedKeys[r.Chain()] = true
	}
	if outage != nil {
		rt.unavailable(call, outage)
	} else if anyDone {
		rt.succeeded(call)
	}
}

func (rt *route) succeeded(call *sched.Call) {
	if call.Succeeded = true; call.Probe {
		rt.log.Info("the handler's dependency is back")
	}
}

func (rt *route) unavailable(call *sched.Call, err error) {
	wait, _ := askedWait(err)
	call.Unavailable(wait)
	rt.outageLog.Do(func() {
		rt.log.Warn("the handler's dependency is unavailable: probing until a call succeeds", "error", describe(err))
	})
}

func askedWait(err error) (time.Duration, bool) {
	if asked, ok := errors.AsType[*RetryAfterError](err); ok && asked.Wait >= time.Millisecond {
		return asked.Wait, true
	}
	return 0, false
}

// blame counts a failure against one record. It returns the wait before the
// next try, unless the record is now dead.
func (rt *route) blame(r *sched.Record, err error) time.Duration {
	h := historyOf(r)
	h.failed++
	h.blamed++
	if limit := rt.c.cfg.Retry.MaxAttempts; errors.Is(err, ErrPermanent) || limit > 0 && h.blamed >= limit {
		h.dead, h.waits = err, nil
		return 0
	}
	wait := rt.nextWait(h)
	if asked, ok := askedWait(err); ok {
		wait = asked
	}
	rt.retries.Add(1)
	if rt.retryLog.Allow() {
		rt.log.Warn("a call failed, and its record will be tried again",
			"partition", r.Partition(), "offset", r.Offset, "attempt", h.failed, "wait", wait.Round(time.Millisecond), "error", describe(err))
	}
	return wait
}

func (rt *route) nextWait(h *history) time.Duration {
	if h.delivery != nil {
		h.delivery.Retrying()
	}
	if h.waits == nil {
		h.waits = rt.c.cfg.Retry.waits(rt.c.cfg.Retry.MaxWait)
	}
	return h.waits.NextBackOff()
}

// batchFailed blames no record. The waits do not grow while the batch is being
// halved, since each half that succeeds frees its keys.
func (rt *route) batchFailed(call *sched.Call, given []*sched.Record, err error) {
	failed := 0
	for _, r := range given {
		h := historyOf(r)
		h.failed++
		if failed == 0 || h.failed < failed {
			failed = h.failed
		}
		if h.delivery != nil {
			h.delivery.Retrying()
		}
	}
	wait, split := rt.c.cfg.Retry.waits(rt.c.cfg.Retry.MaxWait).NextBackOff(), failed >= 2
	if asked, ok := askedWait(err); errors.Is(err, ErrPermanent) {
		wait, split = 0, true
	} else if ok {
		// Being told to wait is seldom one record's fault, and more calls make it worse.
		wait, split = asked, failed >= 5
	}
	call.RetryTogether(wait, split)
	rt.retries.Add(int64(len(given)))
	if (failed == 1 || !split) && rt.retryLog.Allow() {
		rt.log.Warn("a batch failed, and will be tried again, in halves if need be", "records", len(given),
			"partition", given[0].Partition(), "offset", given[0].Offset, "wait", wait.Round(time.Millisecond), "error", describe(err))
	}
}

// describe returns an error's text for a log line.
func describe(err error) string {
	if refusal, ok := errors.AsType[*undecodable](err); ok {
		return refusal.summary()
	}
	return guard.Text(err, 4<<10)
}
