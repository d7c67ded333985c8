package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/sched"
)

// run is the whole of one call, on a worker.
func (rt *Route) run(call *sched.Call) sched.Outcome {
	if gate := rt.e.Gate; gate != nil {
		leave, ok := gate.Enter(call)
		if !ok {
			return putOff(call)
		}
		if leave != nil {
			defer leave()
		}
	}
	if len(call.Records) == 1 && takenBack(call.Records[0]) {
		return sched.Outcome{AllDone: true} // here, that is: its source will deliver it again
	}
	var scope scope
	rt.begin(&scope, call)
	var v *verdict // a single record that succeeds needs none
	returned := false
	defer func() {
		if !returned { // user code has ended the goroutine
			call.ReturnOnExit(rt.conclude(call, &scope, v, errGoexit))
		}
	}()
	var err error
	if rt.spec.One != nil {
		err = rt.runOne(&scope, call.Records[0])
	} else {
		v = &verdict{rt: rt, call: call}
		err = rt.runBatch(&scope, v)
	}
	returned = true
	return rt.conclude(call, &scope, v, err)
}

// conclude turns the result of a call into its outcome.
func (rt *Route) conclude(call *sched.Call, scope *scope, v *verdict, err error) sched.Outcome {
	var given []int
	if v != nil {
		given = v.given
	}
	emissions, stray := scope.call.endEmitting(call, given)
	if emissions != nil {
		err = withEmitErrors(err, stray, emissions, given)
	}
	err = rt.end(scope, err)
	if err == nil && emissions == nil && (v == nil || len(given) == len(call.Records)) {
		rt.succeeded()
		settleTickets(call, nil)
		return sched.Outcome{AllDone: true, Evidence: sched.Succeeded}
	}
	if v == nil {
		v = &verdict{rt: rt, call: call}
	}
	outcome := v.conclude(err)
	if outcome.Results != nil && emissions != nil {
		rt.attachOutputs(call, outcome.Results, emissions)
	}
	if outcome.Results != nil {
		settleTickets(call, outcome.Results)
	}
	return outcome
}

func (rt *Route) runOne(scope *scope, r *sched.Record) error {
	if err := rt.refusal(r); err != nil {
		return err
	}
	rt.Delivered.Add(1)
	return rt.spec.One(scope.call, rt, r, scope.headers)
}

// putOff is the outcome of a call that the gate has held back.
func putOff(call *sched.Call) sched.Outcome {
	results, later := make([]sched.Result, len(call.Records)), &Deferral{For: 100 * time.Millisecond}
	for i, r := range call.Records {
		results[i] = sched.Result{Action: sched.Defer, Wait: later.For, Tries: r.Tries, Err: later}
	}
	return sched.Outcome{Results: results}
}

// refusal returns why a record must not even be decoded, if it must not.
func (rt *Route) refusal(r *sched.Record) error {
	switch {
	case takenBack(r):
		return errTakenBack
	case rt.e.Gate != nil && rt.e.Gate.EndsProcess(r):
		return errEndsProcess
	}
	return nil
}

func takenBack(r *sched.Record) bool { return r.Ticket != nil && r.Ticket.Context().Err() != nil }

// settleTickets tells a lending source what has become of its records. With no
// results, all are done.
func settleTickets(call *sched.Call, results []sched.Result) {
	if call.Records[0].Ticket == nil {
		return
	}
	for i, r := range call.Records {
		if results == nil {
			r.Ticket.Settle(sched.Result{Action: sched.Done})
		} else if results[i].Action != sched.Again {
			r.Ticket.Settle(results[i])
			if takenBack(r) { // so that it does not take up memory until its wait is over
				results[i] = sched.Result{Action: sched.Done}
			}
		}
	}
}

// keyState is how far a key has got as its records are sorted into a batch.
type keyState int

const (
	open        keyState = iota // its records so far, if any, are done
	inBatch                     // the handler will get one of them
	afterLetter                 // one of them is a dead letter, and none is in the batch
	stopped                     // the rest must wait for a later call
)

// runBatch leaves out the records that must not reach the handler, and with
// each one that stays unfinished, the rest of its key.
func (rt *Route) runBatch(scope *scope, v *verdict) error {
	records := v.call.Records
	batch := rt.spec.NewBatch(len(records))
	v.given = make([]int, 0, len(records))
	var keys map[sched.ChainID]keyState // nil until a record is left out
	for i, r := range records {
		key, into := open, batch
		if keys != nil {
			key = keys[r.Chain()]
		}
		if key == stopped {
			continue
		}
		if key == afterLetter {
			// Only a look, so that a key's run of undecodable records takes one call.
			into = rt.spec.NewBatch(0)
		}
		v.given = append(v.given, i) // first, so that a codec's Goexit fails it too
		err := rt.refusal(r)
		if err == nil {
			err = into.Add(scope.ctx, rt, r, Headers(r))
		}
		if err == nil && key != afterLetter {
			if keys != nil {
				keys[r.Chain()] = inBatch
			}
			continue
		}
		if errors.Is(err, keyweir.ErrUnavailable) || err != nil && scope.ctx.Err() != nil {
			return err
		}
		v.given = slices.Delete(v.given, len(v.given)-1, len(v.given))
		if keys == nil {
			keys = map[sched.ChainID]keyState{}
			for _, earlier := range v.given {
				keys[records[earlier].Chain()] = inBatch
			}
		}
		keys[r.Chain()] = v.leaveOut(i, err, keys[r.Chain()])
	}
	if len(v.given) == 0 {
		return nil
	}
	rt.Delivered.Add(int64(len(v.given)))
	return batch.Run(scope.call, rt)
}

// leaveOut judges a record that is not in the batch, and returns its key's new state.
func (v *verdict) leaveOut(i int, err error, key keyState) keyState {
	skipped := errors.Is(err, ErrSkipped) || errors.Is(err, errTakenBack)
	if !skipped && (key == inBatch || key == afterLetter && !errors.Is(err, ErrUndecodable)) {
		return stopped // its turn comes after the key's earlier records
	}
	if errors.Is(err, ErrSkipped) || errors.Is(err, ErrUndecodable) {
		v.rt.Delivered.Add(1) // as for a handler of single records
	}
	switch v.judge(i, err, false).Action {
	case sched.Done:
		return key
	case sched.Write:
		return afterLetter
	default:
		return stopped
	}
}
