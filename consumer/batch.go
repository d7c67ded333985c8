package consumer

import (
	"context"
	"errors"

	"github.com/keyweir/keyweir/internal/sched"
)

// standing is how far a key has got as its records are sorted into a batch.
type standing int

const (
	unblocked standing = iota // its records so far, if any, are done
	inBatch                   // the handler will get one of them
	dying                     // one of them is dead, and none is in the batch
	blocked                   // the rest must wait for a later call
)

// runBatch leaves out the records that must not reach the handler, and with
// each one that stays unfinished, the rest of its key.
func (rt *route) runBatch(call *sched.Call) {
	defer rt.buryDead(call)
	scope := rt.begin(call)
	batch := rt.newBatch(len(call.Records))
	given := make([]*sched.Record, 0, len(call.Records))
	err := errGoexit
	defer func() { rt.judge(call, given, rt.end(&scope, err)) }()

	var keys map[any]standing // nil until a record is left out
	for _, r := range call.Records {
		if keys != nil && keys[r.Chain()] >= dying {
			if keys[r.Chain()] == blocked || !rt.needsNoHandler(scope.ctx, r) {
				keys[r.Chain()] = blocked
			}
			continue
		}
		var refusal error
		if r.State == nil || !settled(r) {
			given = append(given, r) // first, so that a codec's Goexit fails it too
			if refusal = batch.add(scope.ctx, rt, r); refusal == nil {
				if keys != nil {
					keys[r.Chain()] = inBatch
				}
				continue
			}
			given = given[:len(given)-1]
		}
		if interrupted(scope.ctx, refusal) {
			given, err = append(given, r), refusal
			return
		}
		if keys == nil {
			keys = map[any]standing{}
			for _, earlier := range given {
				keys[earlier.Chain()] = inBatch
			}
		}
		keys[r.Chain()] = rt.leaveOut(r, refusal, keys[r.Chain()])
	}
	if len(given) == 0 {
		err = nil
	} else {
		err = batch.run(scope.ctx)
	}
}

// interrupted reports whether a refusal to decode may be no fault of the record.
func interrupted(ctx context.Context, refusal error) bool {
	return errors.Is(refusal, ErrUnavailable) || refusal != nil && ctx.Err() != nil
}

// leaveOut deals with a record that was refused in decoding or is settled, and
// returns its key's new standing.
func (rt *route) leaveOut(r *sched.Record, refusal error, key standing) standing {
	switch {
	case errors.Is(refusal, errSkipped):
		rt.done(r)
	case key == inBatch: // its turn comes after the key's earlier records
		return blocked
	case refusal != nil:
		r.RetryAfter(rt.blame(r, refusal))
	default:
		admit(r)
	}
	switch {
	case r.Done:
		return key
	case dead(r):
		return dying
	}
	return blocked
}

// needsNoHandler looks at a record behind a dead one, so that a key's run of
// undecodable records takes one call and not one each.
func (rt *route) needsNoHandler(ctx context.Context, r *sched.Record) bool {
	if dead(r) {
		return true
	}
	refusal := rt.newBatch(0).add(ctx, rt, r)
	final := errors.Is(refusal, ErrUndecodable) || errors.Is(refusal, errSkipped)
	return final && !interrupted(ctx, refusal) && rt.leaveOut(r, refusal, dying) == dying
}
