package faults

import (
	"maps"
	"slices"
	"testing"
)

func TestTheTableAndItsOutputsAreBothJudged(t *testing.T) {
	first, second := Place{0, 0}, Place{0, 1}
	call := &Call{CallID: CallID{"member", 1}, Records: []Place{first, second}, Outcomes: string([]byte{done, done})}
	a, b := Output{Input: first, Call: call.CallID}, Output{Input: second, Call: call.CallID}
	for _, c := range []struct {
		outputs []Output
		want    []Rule
	}{
		{[]Output{a, b}, nil}, {[]Output{a}, []Rule{Missing}},
		{[]Output{a, b, b}, []Rule{Duplicate}}, {[]Output{b, a}, []Rule{OutOfOrder}},
	} {
		e := Evidence{Sent: []Sent{{first, "k", false, 1}, {second, "k", false, 1}}, Calls: []*Call{call}, Outputs: []Output{a, b}}
		inTable := checkTable(e, c.outputs)
		e.Outputs = c.outputs
		for _, verdict := range []Verdict{inTable, checkTable(e, []Output{a, b})} {
			if got := slices.Sorted(maps.Keys(verdict.Violations)); !slices.Equal(got, c.want) {
				t.Errorf("%v: got %v, want %v", c.outputs, got, c.want)
			}
		}
	}
}
