package faults

import "time"

// memberThreads is each member's GOMAXPROCS.
const memberThreads = 2

// followKey replays one key's calls, in order of their starts. Each must begin
// at the first record that the one before left unfinished, once that one has
// ended. Only a fault may send the key back, and nothing may send it ahead.
func (c *checker) followKey(log []*record, turns []*turn) {
	var previous *turn
	next := 0
	for _, t := range turns {
		first := t.records[0]
		if !c.unordered {
			if c.straggles(previous, t) {
				continue
			}
			c.checkOverlap(previous, t)
			c.checkOrder(log, next, t)
		}
		for _, r := range t.records {
			if r.finisher != nil {
				c.repeat(r, t, previous, r.index < next)
			}
		}
		next = first.index
		for i, r := range t.records {
			if r.finisher = nil; !t.finishes[i].IsZero() {
				r.finished, r.finisher, r.doneAt, next = true, t.Call, t.finishes[i], r.index+1
			}
		}
		previous = t
	}
}

func (c *checker) checkOrder(log []*record, next int, t *turn) {
	first := t.records[0]
	switch {
	case first.index > next:
		c.violate(OutOfOrder, "key %s: %s began at %v, when %v was due", first.Key, describe(t.Call), first.Place, log[next].Place)
	case first.index < next && !first.finished:
		c.violate(OutOfOrder, "key %s: %s began at %v, after later records", first.Key, describe(t.Call), first.Place)
	case first.index > 0 && log[first.index-1].Poison && log[first.index-1].buried.After(t.Start):
		c.violate(OutOfOrder, "key %s: %s began before the broker had the dead letter of %v", first.Key, describe(t.Call), log[first.index-1].Place)
	}
	for i, r := range t.records {
		if r.index != first.index+i {
			c.violate(OutOfOrder, "key %s: %s has %v straight after %v", r.Key, describe(t.Call), r.Place, t.records[i-1].Place)
			return
		}
	}
}

// checkOverlap allows one overlap: a frozen call cannot heed its cancellation.
func (c *checker) checkOverlap(previous, t *turn) {
	switch {
	case previous == nil:
	case previous.End.IsZero() && c.log.killed(previous.Member, t.Start):
	case !previous.End.IsZero() && !previous.End.After(t.Start):
	case previous.Member != t.Member && c.log.frozen(previous.Member, t.Start) != nil && c.log.frozen(previous.Member, previous.End) != nil:
		c.FrozenCalls++
	default:
		c.violate(Overlap, "key %s: %s began during %s", t.records[0].Key, describe(t.Call), describe(previous.Call))
	}
}

// straggles recognizes a call that was frozen after the consumer had begun it
// but before the handler read the clock, and so seems to start after the thaw.
// That can happen to one call on each thread. Any more were started by a member
// that should have known that it had lost the key.
func (c *checker) straggles(previous, t *turn) bool {
	f := c.log.frozen(t.Member, t.Start)
	if f == nil || previous == nil || previous.Member == t.Member || previous.Start.Before(f.Start) || c.stragglers[f] == memberThreads {
		return false
	}
	// A member that has rejoined and been given the key back is no straggler.
	if last := previous.records[len(previous.records)-1]; t.records[0].index > last.index || !t.records[0].finished && !previous.End.After(t.Start) {
		return false
	}
	c.stragglers[f]++
	c.FrozenCalls++
	return true
}

// repeat accounts for a finished record that t starts again. A fault sends a
// key back once, on its first call afterwards. If the key has had a call since
// the group settled, the fault is over and cannot answer for a later handover.
// A record that the replay had not yet reached was not sent back by this call.
func (c *checker) repeat(r *record, t, previous *turn, wentBack bool) {
	var lastCall time.Time
	if wentBack && !c.unordered {
		lastCall = previous.Start
	}
	i := c.log.excuse(r.finisher, r.doneAt, lastCall, t.Start, c.once)
	// A share member that rejoins after a fault voids what it has taken since.
	if last := c.log.last(r.finisher.Start); c.unordered && i < 0 && last >= 0 && !c.log[last].Kind.clean() {
		i = last
	}
	if i >= 0 {
		c.Repeats[i]++
		return
	}
	if c.OtherRepeats++; !c.unordered {
		c.violate(CleanRepeat, "key %s: %v was finished at %s by %s and begun again by %s", r.Key, r.Place, clock(r.doneAt), describe(r.finisher), describe(t.Call))
	}
}
