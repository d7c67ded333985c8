package engine

import (
	"errors"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/sched"
)

// verdict builds a call's outcome from its errors. It is the failure policy.
type verdict struct {
	rt      *Route
	call    *sched.Call
	given   []int // indexes of the records in the handler's batch; nil for a handler of single records
	outcome sched.Outcome
}

// conclude returns the outcome of a call whose handler's result was err.
func (v *verdict) conclude(err error) sched.Outcome {
	each, partly := err.(*RecordErrors) //nolint:errorlint // It is never wrapped.
	switch {
	case errors.Is(err, errCutShort):
	case v.given == nil:
		v.judge(0, err, false)
	case err == nil, len(v.given) == 0:
		v.judgeEach(nil)
	case partly:
		v.judgeEach(each.Each)
	case len(v.given) == 1:
		v.judge(v.given[0], err, true)
	default:
		v.judgeBatch(err)
	}
	if v.outcome.Evidence == sched.Succeeded {
		v.rt.succeeded()
	}
	return v.outcome
}

func (rt *Route) succeeded() {
	if rt.outageLogged.Load() && rt.outageLogged.Swap(false) {
		rt.log.Info("the handler's dependency is back")
	}
}

func (v *verdict) set(i int, err error, result sched.Result) sched.Result {
	result.Err = err
	if result.Cause == "" && result.Action != sched.Done {
		result.Cause = causeOf(err)
	}
	if v.outcome.Results == nil {
		v.outcome.Results = make([]sched.Result, len(v.call.Records))
	}
	v.outcome.Results[i] = result
	return result
}

// note adds evidence. One record's success outweighs the failures of others.
func (v *verdict) note(evidence sched.Evidence) {
	if v.outcome.Evidence != sched.Succeeded && (evidence == sched.Succeeded || evidence > v.outcome.Evidence) {
		v.outcome.Evidence = evidence
	}
}

// judgeEach gives each record in the batch its own error. A key's records behind
// one that has not succeeded are handled again.
func (v *verdict) judgeEach(each map[int]error) {
	stoppedKeys := map[sched.ChainID]bool{}
	for place, i := range v.given {
		key := v.call.Records[i].Chain()
		if !stoppedKeys[key] && v.judge(i, each[place], false).Action != sched.Done {
			stoppedKeys[key] = true
		}
	}
}

// judge decides what becomes of one record, whose own result is err. If it has
// failed a whole batch by itself, it stays alone, or it would fail strangers.
func (v *verdict) judge(i int, err error, alone bool) sched.Result {
	rt, r := v.rt, v.call.Records[i]
	tries := r.Tries
	tries.MaxBatch = 0
	if alone {
		tries.MaxBatch = 1
	}
	wait, deferred := deferral(err)
	switch {
	case err == nil:
		v.note(sched.Succeeded)
		return v.set(i, err, sched.Result{Action: sched.Done})
	case errors.Is(err, ErrSkipped), errors.Is(err, errTakenBack):
		return v.set(i, err, sched.Result{Action: sched.Done})
	case deferred:
		tries.MaxBatch = 0
		return v.set(i, err, sched.Result{Action: sched.Defer, Wait: wait, Tries: tries})
	case errors.Is(err, keyweir.ErrUnavailable):
		wait := v.unavailable(err, tries.Waits)
		tries.Waits++
		return v.set(i, err, sched.Result{Action: sched.Retry, Wait: wait, Tries: tries})
	}

	policy := rt.policy.Retry
	tries.Failed++
	if errors.Is(err, ErrPermanent) {
		return v.set(i, err, rt.giveUp(r, tries, err))
	}
	v.failed(err)
	if !v.call.Outage || policy.CountInOutages {
		tries.Blamed++
		if policy.MaxAttempts > 0 && int(tries.Blamed) >= policy.MaxAttempts {
			return v.set(i, err, rt.giveUp(r, tries, err))
		}
	}
	wait, asked := askedWait(err)
	switch {
	case asked:
	case v.call.Outage && !v.call.Probe && !policy.CountInOutages:
		// Neither attempts nor probes pace a record that gets a try after each of others' successes.
		wait = policy.wait(tries.Failed - 1)
	default:
		// The waits that failed batches cost it say nothing of the record itself.
		wait = policy.wait(max(tries.Blamed, 1) - 1)
	}
	rt.Retries.Add(1)
	if rt.retryLog.Allow() {
		rt.log.Warn("a call failed, and its record will be tried again", "partition", r.Partition().Index, "offset", r.Offset,
			"attempt", tries.Failed, "wait", wait.Round(time.Millisecond), "error", describe(err))
	}
	return v.set(i, err, sched.Result{Action: sched.Retry, Wait: wait, Tries: tries})
}

// judgeBatch handles an error for a whole batch, which blames no record. The
// batch is tried again as it is, and then in halves. The waits do not grow
// meanwhile, since each half that succeeds frees its keys.
func (v *verdict) judgeBatch(err error) {
	rt, first := v.rt, v.call.Records[v.given[0]]
	failures := first.Tries.Failed + 1 // the fewest that any of its records has had
	for _, i := range v.given {
		failures = min(failures, v.call.Records[i].Tries.Failed+1)
	}
	var spent sched.Tries
	action, halve := sched.Retry, failures >= 2
	wait, deferred := deferral(err)
	askedFor, asked := askedWait(err)
	switch {
	case deferred:
		action = sched.Defer
	case errors.Is(err, keyweir.ErrUnavailable):
		wait, halve, spent.Waits = v.unavailable(err, 0), first.Tries.Waits > 0, 1
	case errors.Is(err, ErrPermanent):
		wait, halve, spent.Failed = 0, true, 1
	case asked:
		// Being told to wait is seldom one record's fault, and more calls make it worse.
		wait, halve, spent.Failed = askedFor, failures >= 5, 1
		v.failed(err)
	default:
		wait, spent.Failed = rt.policy.Retry.wait(0), 1
		v.failed(err)
	}
	size, cause := int32(len(v.given)), causeOf(err)
	if deferred {
		size = 0
	} else if halve {
		size = (size + 1) / 2
	}
	for _, i := range v.given {
		tries := v.call.Records[i].Tries
		tries.Failed, tries.Waits, tries.MaxBatch = tries.Failed+spent.Failed, tries.Waits+spent.Waits, size
		v.set(i, err, sched.Result{Action: action, Wait: wait, Tries: tries, Cause: cause})
	}
	if spent.Failed == 0 {
		return
	}
	rt.Retries.Add(int64(len(v.given)))
	if (failures == 1 || !halve) && rt.retryLog.Allow() {
		rt.log.Warn("a batch failed, and will be tried again, in halves if need be", "records", len(v.given),
			"partition", first.Partition().Index, "offset", first.Offset, "wait", wait.Round(time.Millisecond), "error", describe(err))
	}
}

// failed notes a plain error as evidence of an outage. It is none under a limit
// on attempts that the user has set, which bounds the retries by itself.
func (v *verdict) failed(err error) {
	if v.rt.policy.Retry.CountInOutages {
		return
	}
	v.note(sched.Failed)
	if v.call.Outage {
		v.logOutage("every call is failing, which looks like an outage: retries are paced and do not count until a call succeeds", err)
	}
}

// unavailable notes a dependency's failure, and returns the record's own wait after so many.
func (v *verdict) unavailable(err error, waits int32) time.Duration {
	v.note(sched.Unavailable)
	v.logOutage("the handler's dependency is unavailable: trying again until a call succeeds", err)
	if wait, asked := askedWait(err); asked {
		v.outcome.Pause = max(v.outcome.Pause, wait)
		return wait
	}
	return v.rt.policy.Retry.probeWait(waits)
}

func (v *verdict) logOutage(text string, err error) {
	rt := v.rt
	rt.outageLog.Do(func() {
		rt.outageLogged.Store(true)
		rt.log.Warn(text, "error", describe(err))
	})
}
