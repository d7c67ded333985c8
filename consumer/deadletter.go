package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/deadletter"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/sched"
)

// DeadLetter says where a record goes when it is permanent, undecodable or out
// of attempts. Set at most one field. Once a record has gone, its key moves on,
// so the key's later records are handled without it.
type DeadLetter struct {
	// Topic gets the record's key, value and headers byte for byte, plus
	// Kafka's __dlq.errors.* headers. The record is done once the broker has
	// confirmed, and holds its key until then. The topic must exist and not be
	// compacted, and should allow messages 4 kB larger than its sources do.
	Topic string

	// Drop is called with the record, which is done once Drop returns nil.
	Drop func(ctx context.Context, f Failure) error
}

// Failure is a record that cannot succeed, and why.
type Failure struct {
	Message[[]byte, []byte] // undecoded; Attempt is how many were made
	Err                     error
}

func (d DeadLetter) set() bool { return d.Topic != "" || d.Drop != nil }

func (d DeadLetter) validate() error {
	switch {
	case d.Topic == "":
		return nil
	case d.Drop != nil:
		return errors.New("DeadLetter has both Topic and Drop: set one")
	}
	if err := keyweir.RawTopic(d.Topic).Validate(); err != nil {
		return fmt.Errorf("DeadLetter.Topic: %w", err)
	}
	return nil
}

// heldReminder is how often a record with nowhere to go is logged.
const heldReminder = time.Minute

// buryDead is the last step of a call. It first ends the call for the keys that
// have no dead record, so that they neither wait for a dead letter nor are
// repeated if it is cancelled.
func (rt *route) buryDead(call *sched.Call) {
	if !slices.ContainsFunc(call.Records, dead) || !call.Narrow(dead) {
		return
	}
	held := map[any]bool{}
	for _, r := range call.Records {
		if held[r.Chain()] || call.Context.Err() != nil {
			continue
		}
		if dismissIfGone(r); dead(r) {
			r.RetryAfter(heldReminder) // in case Drop ends the goroutine
			r.RetryAfter(rt.bury(call.Context, r))
		}
		held[r.Chain()] = !r.Done
	}
}

// bury sends a dead record where it should go. If the record is not done after
// that, it returns the wait before the next try.
func (rt *route) bury(ctx context.Context, r *sched.Record) time.Duration {
	h := historyOf(r)
	if !rt.c.cfg.DeadLetter.set() {
		if rt.heldLog.Allow() {
			rt.log.Error("a record cannot succeed, and holds up its key: mend the handler and restart, or set DeadLetter",
				"partition", r.Partition(), "offset", r.Offset, "error", describe(h.dead))
		}
		return heldReminder
	}
	// Right after a slow failure, another try would only hold this worker for as
	// long again.
	if failed := rt.slowFailure.Load(); failed != nil && time.Since(*failed) < time.Second {
		return rt.nextWait(h)
	}
	began := time.Now()
	err := rt.dispose(ctx, Failure{Err: h.dead, Message: Message[[]byte, []byte]{
		Key: r.Key(), Value: r.Value(), Tombstone: r.Value() == nil, Headers: r.Headers(), Timestamp: r.Timestamp(),
		Topic: rt.topic, Partition: r.Partition(), Offset: r.Offset, Attempt: h.failed,
	}})
	if err != nil {
		if now := time.Now(); now.Sub(began) > 500*time.Millisecond {
			rt.slowFailure.Store(&now)
		}
		return rt.nextWait(h)
	}
	rt.done(r)
	return 0
}

func (rt *route) dispose(ctx context.Context, f Failure) (err error) {
	verb, count := "dropped", &rt.dropped
	err = errGoexit
	defer func() {
		switch {
		case err == nil:
			if count.Add(1); rt.deadLog.Allow() {
				rt.log.Warn("a record was "+verb, "partition", f.Partition, "offset", f.Offset, "attempts", f.Attempt, "error", describe(f.Err))
			}
		case ctx.Err() == nil && rt.heldLog.Allow():
			rt.log.Error("a record could not be "+verb+", and is held until it can", "partition", f.Partition, "offset", f.Offset, "error", describe(err))
		}
	}()
	if letters := rt.c.letters; letters != nil {
		verb, count = "sent to the dead-letter topic", &rt.deadLetters
		end := rt.traceDeadLetter(ctx, f)
		err = letters.Write(ctx, deadletter.Letter{
			Key: f.Key, Value: f.Value, Headers: f.Headers, Topic: f.Topic, Partition: f.Partition, Offset: f.Offset,
			Group: rt.c.cfg.Group, Attempts: f.Attempt, Err: f.Err,
		})
		end(err)
		return err
	}
	return drop(ctx, rt.c.cfg.DeadLetter.Drop, f)
}

func drop(ctx context.Context, fn func(context.Context, Failure) error, f Failure) (err error) {
	defer guard.Recover(&err)
	return fn(ctx, f)
}
