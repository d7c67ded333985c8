package engine

import (
	"context"

	"github.com/keyweir/keyweir/internal/output"
	"github.com/keyweir/keyweir/internal/sched"
)

// emission is what has been emitted for one record. If that record succeeds, it is its [sched.Output].
type emission struct {
	output.Records
	rt     *Route
	err    error // of the first Emit that failed
	letter bool  // it is the record's dead letter
}

// Records returns what an output of a [sched.Done] or [sched.Write] result holds.
func Records(o sched.Output) *output.Records {
	if emitted, ok := o.(*emission); ok {
		return &emitted.Records
	}
	return new(output.Records)
}

// Stored counts outputs that their source has committed.
func (rt *Route) Stored(outputs []sched.Output) {
	var letters, emitted int64
	for _, o := range outputs {
		if o := o.(*emission); o.letter {
			letters++
		} else {
			emitted += int64(o.Len())
		}
	}
	rt.DeadLetters.Add(letters)
	rt.Emitted.Add(emitted)
}

func (o *emission) Write(ctx context.Context, r *sched.Record) sched.Result {
	rt := o.rt
	if takenBack(r) {
		return sched.Result{Action: sched.Done}
	}
	err := rt.e.Outputs.Writer.Write(ctx, &o.Records)
	if err == nil {
		rt.Emitted.Add(int64(o.Len()))
	} else if ctx.Err() == nil && rt.heldLog.Allow() {
		rt.log.Error("a record's outputs could not be written, and it is held until they can",
			"partition", r.Partition().Index, "offset", r.Offset, "error", describe(err))
	}
	return rt.afterWrite(r, err)
}

// attachOutputs gives the records that have succeeded what they emitted.
func (rt *Route) attachOutputs(call *sched.Call, results []sched.Result, emissions []emission) {
	var firstOfKey map[sched.ChainID]*emission
	for i, r := range call.Records {
		out := &emissions[i]
		if results[i].Action != sched.Done || results[i].Err != nil || out.Len() == 0 {
			continue
		}
		// A key waits for each of its writes, so its records in a batch share one.
		if first := firstOfKey[r.Chain()]; first != nil {
			first.Join(&out.Records)
			continue
		}
		if len(emissions) > 1 {
			out = new(*out) // so that it does not pin its whole batch's
		}
		out.rt = rt
		results[i].Output, results[i].Tries = out, r.Tries
		if rt.e.Outputs.Writer == nil {
			continue
		}
		results[i].Action = sched.Write
		if firstOfKey == nil && i < len(call.Records)-1 {
			firstOfKey = map[sched.ChainID]*emission{}
		}
		if firstOfKey != nil {
			firstOfKey[r.Chain()] = out
		}
	}
}

// stageLetter is the write of a dead letter with exactly-once: the record is done
// once its letter is known to be fit for the next transaction.
func (rt *Route) stageLetter(r *sched.Record, l Letter) sched.Result {
	l.Group = rt.e.cfg.Group
	out := &emission{rt: rt, letter: true}
	out.Origin = originOf(r)
	out.Add(l.Record(rt.policy.DeadLetter.Topic))
	err := rt.e.Outputs.Topics.Check(&out.Records)
	rt.logDisposal(context.Background(), "sent to the dead-letter topic", l, err)
	result := rt.afterWrite(r, err)
	if err == nil {
		result.Output = out
	}
	return result
}

func originOf(r *sched.Record) output.Origin {
	return output.Origin{Topic: r.Partition().Topic, Partition: r.Partition().Index, Offset: r.Offset}
}
