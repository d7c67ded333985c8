package engine

import (
	"context"
	"errors"

	"github.com/keyweir/keyweir/internal/deadletter"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/sched"
)

// Letter is a record that cannot succeed.
type Letter = deadletter.Letter

// DeadLetter says where such records go. At most one field is set.
type DeadLetter struct {
	Topic string
	Drop  func(context.Context, Letter) error
}

// IsSet reports whether there is somewhere.
func (d DeadLetter) IsSet() bool { return d.Topic != "" || d.Drop != nil }

// LetterWriter writes to the dead-letter topic, and returns nil once the broker has the letter.
type LetterWriter interface {
	Write(ctx context.Context, l Letter) error
}

// giveUp returns the result for a record that no further call will mend.
func (rt *Route) giveUp(r *sched.Record, tries sched.Tries, cause error) sched.Result {
	tries.Waits, tries.MaxBatch = 0, 0
	// The blame for a crash is an inference, so it never makes a record disappear.
	if to := rt.policy.DeadLetter; to.Topic != "" || to.Drop != nil && !errors.Is(cause, errEndsProcess) {
		return sched.Result{Action: sched.Write, Tries: tries, Output: &letterOutput{rt, Plain(cause)}}
	}
	if rt.heldLog.Allow() {
		rt.log.Error("a record cannot succeed, and holds up its key: "+heldRemedy,
			"partition", r.Partition().Index, "offset", r.Offset, "error", describe(cause))
	} else {
		rt.heldUnlogged.Store(true)
	}
	return sched.Result{Action: sched.Hold, Tries: tries}
}

const heldRemedy = "mend the handler and restart, call Consumer.GiveUp, or set DeadLetter.Topic"

// letterOutput is the [sched.Output] of a record that is to be a dead letter.
type letterOutput struct {
	rt    *Route
	cause error
}

func (o *letterOutput) Write(ctx context.Context, r *sched.Record) sched.Result {
	if takenBack(r) {
		return sched.Result{Action: sched.Done} // here, that is: its source will deliver it again
	}
	p := r.Partition()
	l := Letter{
		Key: r.Key(), Value: r.Value(), Headers: Headers(r), Timestamp: Timestamp(r),
		Topic: p.Topic, Partition: p.Index, Offset: r.Offset, Attempts: int(r.Tries.Failed), Err: o.cause,
	}
	if o.rt.policy.DeadLetter.Topic != "" && o.rt.e.Outputs.Writer == nil {
		return o.rt.stageLetter(r, l)
	}
	return o.rt.afterWrite(r, o.rt.Dispose(ctx, l))
}

// Size is a guess at the error's.
func (*letterOutput) Size() int64 { return 256 }

// afterWrite returns the result for a record whose output has been tried.
func (rt *Route) afterWrite(r *sched.Record, err error) sched.Result {
	result := sched.Result{Action: sched.Done}
	if err != nil {
		result = sched.Result{Action: sched.Retry, Wait: rt.policy.Retry.wait(r.Tries.Waits), Tries: r.Tries, Err: err, Cause: causeOf(err)}
		result.Tries.Waits++
	}
	if r.Ticket != nil {
		r.Ticket.Settle(result)
	}
	return result
}

// Dispose sends a letter to the dead-letter topic or gives it to Drop, once.
func (rt *Route) Dispose(ctx context.Context, l Letter) (err error) {
	l.Group = rt.e.cfg.Group
	verb, count := "dropped", &rt.Dropped
	if topic := rt.policy.DeadLetter.Topic; topic == "" {
		err = rt.drop(ctx, l)
	} else {
		verb, count = "sent to the dead-letter topic", &rt.DeadLetters
		end := rt.traceDeadLetter(ctx, l)
		err = rt.e.Letters[topic].Write(ctx, l)
		end(err)
	}
	if err == nil {
		count.Add(1)
	}
	rt.logDisposal(ctx, verb, l, err)
	return err
}

func (rt *Route) drop(ctx context.Context, l Letter) error {
	select {
	case rt.e.drops <- struct{}{}:
		defer func() { <-rt.e.drops }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return guard.Apart(func() error { return rt.policy.DeadLetter.Drop(ctx, l) })
}

func (rt *Route) logDisposal(ctx context.Context, verb string, l Letter, err error) {
	switch {
	case err == nil:
		if rt.deadLog.Allow() {
			rt.log.Warn("a record was "+verb, "partition", l.Partition, "offset", l.Offset, "attempts", l.Attempts, "error", describe(l.Err))
		}
	case ctx.Err() == nil && rt.heldLog.Allow():
		rt.log.Error("a record could not be "+verb+", and is held until it can",
			"partition", l.Partition, "offset", l.Offset, "error", describe(err))
	}
}
