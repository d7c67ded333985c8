package faults

import (
	"slices"
)

// Output is a record that a read-committed reader found in the output topic.
type Output struct {
	Input Place  `json:"input"`
	Part  int    `json:"part"` // its index among that record's outputs
	Call  CallID `json:"call"` // that emitted it
}

// checkOutputs holds a run with ExactlyOnce to its promise: a record has all its
// outputs once and in its key's order, or else one dead letter.
func (c *checker) checkOutputs(e Evidence, records map[Place]*record) {
	calls := map[CallID]*Call{}
	for _, call := range e.Calls {
		calls[call.CallID] = call
	}
	type part struct {
		Place
		index int
	}
	seen, latest := map[part]CallID{}, map[string]Output{}
	for _, o := range e.Outputs {
		r := records[o.Input]
		if r == nil {
			c.violate(NeverSent, "%v in the output topic", o.Input)
			continue
		}
		c.Outputs++
		if call := calls[o.Call]; call == nil || !call.did(slices.Index(call.Records, o.Input)) {
			c.violate(FailedOutput, "%v: call %d of %s", o.Input, o.Call.Number, o.Call.Member)
		}
		if first, twice := seen[part{o.Input, o.Part}]; twice {
			c.violate(Duplicate, "key %s: output %d of %v came from %v and from %v", r.Key, o.Part, o.Input, first, o.Call)
			continue
		}
		seen[part{o.Input, o.Part}] = o.Call
		if last, ok := latest[r.Key]; ok && (o.Input.Offset < last.Input.Offset || o.Input == last.Input && o.Part < last.Part) {
			c.violate(OutOfOrder, "key %s: output %d of %v follows output %d of %v", r.Key, o.Part, o.Input, last.Part, last.Input)
		}
		latest[r.Key] = o
	}

	letters := map[Place]int{}
	for _, l := range e.Letters {
		if letters[l.Place]++; letters[l.Place] > 1 {
			c.violate(Duplicate, "%v has another dead letter at %s", l.Place, clock(l.At))
		}
	}
	for _, s := range e.Sent {
		for i := range s.Outputs {
			// A record that no call finished is reported as lost already.
			if _, ok := seen[part{s.Place, i}]; !ok && records[s.Place].finished {
				c.violate(Missing, "key %s: output %d of %v, finished at %s", s.Key, i, s.Place, clock(records[s.Place].doneAt))
			}
		}
	}
}
