package faults

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Sent is a record that the broker acknowledged.
type Sent struct {
	Place
	Key     string
	Poison  bool // its handler always fails
	Outputs int  // that a successful call emits
}

// Letter is a record in the dead-letter topic.
type Letter struct {
	Place           // of the original
	Call  CallID    // whose error it quotes, if any
	At    time.Time // by the broker's clock
}

// Evidence is all that is known of one group's run.
type Evidence struct {
	Unordered bool // a share group, which promises no order, and may repeat
	Once      bool // ExactlyOnce
	Sent      []Sent
	Calls     []*Call
	Letters   []Letter
	Outputs   []Output // each partition's in the order of its log
	Faults    []Fault  // in order of time
}

// Rule is something that must never happen.
type Rule string

// The rules. The last two are seen by the harness, not by [Check].
const (
	Lost          Rule = "lost"
	OutOfOrder    Rule = "out of order"
	Overlap       Rule = "overlapping calls"
	CleanRepeat   Rule = "repeat that no fault explains"
	HealthyLetter Rule = "healthy record sent to the dead-letter topic"
	Missing       Rule = "missing output"
	Duplicate     Rule = "duplicated output"
	FailedOutput  Rule = "output of a call that did not succeed"
	NeverSent     Rule = "record that was never sent"
	BadExit       Rule = "bad exit"
	Incomplete    Rule = "run not completed"
)

// Verdict is what [Check] found.
type Verdict struct {
	Violations map[Rule][]string

	Repeats      []int // for each fault
	OtherRepeats int   // that no fault explains; violations unless unordered
	CleanMoves   int   // times that a partition changed members in a clean fault
	FrozenCalls  int   // that overlapped the next owner's, as promise 2 allows

	Letters, HealthyLetters int // distinct records
	Outputs                 int
	MostCancelled           int // the most calls of one record that were cut short
}

func (v *Verdict) violate(rule Rule, format string, args ...any) {
	v.Violations[rule] = append(v.Violations[rule], fmt.Sprintf(format, args...))
}

// record is a sent record and what has become of it.
type record struct {
	Sent
	index     int       // in its key's log
	finished  bool      // at least once
	finisher  *Call     // the last to finish it, until it is started again
	doneAt    time.Time // when that call did so
	buried    time.Time // its first dead letter
	cancelled int       // calls
}

// turn is one call's share of one key's records.
type turn struct {
	*Call
	records  []*record
	finishes []time.Time // zero for a record that it left unfinished
}

type checker struct {
	Verdict
	log        faultLog
	unordered  bool
	once       bool
	stragglers map[*Fault]int
}

// Check judges a run.
func Check(e Evidence) Verdict {
	c := &checker{log: e.Faults, unordered: e.Unordered, once: e.Once, stragglers: map[*Fault]int{}}
	c.Violations, c.Repeats = map[Rule][]string{}, make([]int, len(e.Faults))

	sent := slices.SortedFunc(slices.Values(e.Sent), func(a, b Sent) int { return cmp.Compare(a.Offset, b.Offset) })
	records, keys := map[Place]*record{}, map[string][]*record{}
	for _, s := range sent {
		if e.Unordered {
			s.Key = s.String()
		}
		r := &record{Sent: s, index: len(keys[s.Key])}
		records[s.Place] = r
		if c.followed(r) {
			keys[s.Key] = append(keys[s.Key], r)
		}
	}
	burials := c.readLetters(e.Letters, records)

	calls := slices.SortedFunc(slices.Values(e.Calls), func(a, b *Call) int { return a.Start.Compare(b.Start) })
	turns := map[string][]*turn{}
	for _, call := range calls {
		for i, place := range call.Records {
			r := records[place]
			if r == nil {
				c.violate(NeverSent, "%v in %s", place, describe(call))
				continue
			}
			if i < len(call.Outcomes) && call.Outcomes[i] == cancelled {
				r.cancelled++
				c.MostCancelled = max(c.MostCancelled, r.cancelled)
			}
			if !c.followed(r) {
				continue
			}
			if all := turns[r.Key]; len(all) == 0 || all[len(all)-1].Call != call {
				turns[r.Key] = append(all, &turn{Call: call})
			}
			t := turns[r.Key][len(turns[r.Key])-1]
			// A dead record is finished by its letter, which can be long after the call.
			finish := burials[burial{place, call.CallID}]
			if call.did(i) {
				finish = call.End
			}
			t.records, t.finishes = append(t.records, r), append(t.finishes, finish)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(turns)) {
		c.followKey(keys[key], turns[key])
	}
	for _, s := range sent {
		if r := records[s.Place]; !r.finished && r.buried.IsZero() {
			c.violate(Lost, "%v of key %s", s.Place, s.Key)
		}
	}
	if !e.Unordered {
		c.countCleanMoves(calls)
	}
	if e.Once {
		c.checkOutputs(e, records)
	}
	return c.Verdict
}

// followed reports whether a record's calls can be placed in its key's history.
// With ExactlyOnce, a dead letter that was aborted leaves no sign of which call
// was a poison record's last, so such a record is judged by its letters alone.
func (c *checker) followed(r *record) bool { return !c.once || !r.Poison }

// burial says that a call's failure made a record a dead letter.
type burial struct {
	Place
	CallID
}

// readLetters returns the time of each burial's last letter.
func (c *checker) readLetters(letters []Letter, records map[Place]*record) map[burial]time.Time {
	burials := map[burial]time.Time{}
	for _, l := range slices.SortedFunc(slices.Values(letters), func(a, b Letter) int { return a.At.Compare(b.At) }) {
		burials[burial{l.Place, l.Call}] = l.At
		r := records[l.Place]
		if r == nil {
			c.violate(NeverSent, "%v in the dead-letter topic", l.Place)
			continue
		}
		if !r.buried.IsZero() {
			continue
		}
		r.buried = l.At
		c.Letters++
		if !r.Poison {
			c.HealthyLetters++
			c.violate(HealthyLetter, "%v at %s", l.Place, clock(l.At))
		}
	}
	return burials
}

func (c *checker) countCleanMoves(calls []*Call) {
	owners := map[int32]string{}
	for _, call := range calls {
		for _, place := range call.Records {
			if owner := owners[place.Partition]; owner != "" && owner != call.Member {
				if i := c.log.last(call.Start); i >= 0 && c.log[i].Kind.clean() {
					c.CleanMoves++
				}
			}
			owners[place.Partition] = call.Member
		}
	}
}

func describe(call *Call) string {
	return fmt.Sprintf("call %d of %s (%s to %s)", call.Number, call.Member, clock(call.Start), clock(call.End))
}

func clock(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return t.Format("15:04:05.000")
}
