package consumer

import (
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
		key, into := unblocked, batch
		if keys != nil {
			switch key = keys[r.Chain()]; key {
			case blocked:
				continue
			case dying:
				// Only a look, so that a key's run of undecodable records takes
				// one call and not one each.
				into = rt.newBatch(0)
			default:
			}
		}
		var refusal error
		if r.State == nil || !settled(r) {
			given = append(given, r) // first, so that a codec's Goexit fails it too
			if refusal = into.add(scope.ctx, rt, r); refusal == nil && key != dying {
				if keys != nil {
					keys[r.Chain()] = inBatch
				}
				continue
			}
			given = given[:len(given)-1]
		}
		if errors.Is(refusal, ErrUnavailable) || refusal != nil && scope.ctx.Err() != nil {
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

// leaveOut deals with a record that is not in the batch, and returns its key's
// new standing.
func (rt *route) leaveOut(r *sched.Record, refusal error, key standing) standing {
	switch {
	case errors.Is(refusal, errSkipped):
		rt.done(r)
	case key == inBatch, key == dying && !dead(r) && !errors.Is(refusal, ErrUndecodable):
		return blocked // its turn comes after the key's earlier records
	case refusal != nil:
		r.RetryAfter(rt.blame(r, refusal))
	default:
		dismissIfGone(r)
	}
	switch {
	case r.Done:
		return key
	case dead(r):
		return dying
	}
	return blocked
}
