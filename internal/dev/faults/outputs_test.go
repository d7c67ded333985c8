package faults

import (
	"maps"
	"slices"
	"testing"
)

// newOnceStory is a sound run in which a kill makes calls repeat, but no output.
// Record 1 has two outputs, and record 2 is poison.
func newOnceStory() *story {
	s := newStory()
	s.Once, s.Sent[2].Poison = true, true
	for i, outputs := range []int{1, 2, 1, 1} {
		s.Sent[i].Outputs = outputs
	}
	first := s.call("a", 0, 5, "d", 0)
	s.call("a", 10, 15, "dfd", 1, 2, 3)
	s.fault(KillInTransaction, 100, 101, 4000, "a")
	again, poison, last := s.call("b", 3500, 3505, "d", 1), s.call("b", 3510, 3515, "f", 2), s.call("b", 3520, 3525, "d", 3)
	s.Letters = []Letter{{Place{0, 2}, poison, at(3600)}}
	s.Outputs = []Output{{Place{0, 0}, 0, first}, {Place{0, 1}, 0, again}, {Place{0, 1}, 1, again}, {Place{0, 3}, 0, last}}
	return s
}

func TestOutputsAreJudgedExactly(t *testing.T) {
	for _, test := range []struct {
		name  string
		plant func(s *story)
		want  []Rule
	}{
		{"nothing", func(*story) {}, nil},
		{"a duplicate from the call that a crash repeated", func(s *story) {
			s.Outputs = slices.Insert(s.Outputs, 1, Output{Place{0, 1}, 0, s.Calls[1].CallID})
		}, []Rule{Duplicate}},
		{"a duplicate from one call", func(s *story) { s.Outputs = append(s.Outputs, s.Outputs[0]) }, []Rule{Duplicate}},
		{"a second dead letter", func(s *story) { s.Letters = append(s.Letters, s.Letters[0]) }, []Rule{Duplicate}},
		{"a missing dead letter", func(s *story) { s.Letters = nil }, []Rule{Lost}},
		{"a missing output", func(s *story) { s.Outputs = s.Outputs[:3] }, []Rule{Missing}},
		{"half of a record's outputs", func(s *story) { s.Outputs = slices.Delete(s.Outputs, 2, 3) }, []Rule{Missing}},
		{"two records' outputs swapped", func(s *story) { slices.Reverse(s.Outputs[:2]) }, []Rule{OutOfOrder}},
		{"one record's outputs swapped", func(s *story) { slices.Reverse(s.Outputs[1:3]) }, []Rule{OutOfOrder}},
		{"an output beside a dead letter", func(s *story) {
			s.Outputs = slices.Insert(s.Outputs, 3, Output{Place{0, 2}, 0, s.Letters[0].Call})
		}, []Rule{FailedOutput}},
		{"an output from nowhere", func(s *story) { s.Outputs = append(s.Outputs, Output{Input: Place{0, 9}}) }, []Rule{NeverSent}},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newOnceStory()
			test.plant(s)
			verdict := Check(s.Evidence)
			if got := slices.Sorted(maps.Keys(verdict.Violations)); !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", verdict.Violations, test.want)
			}
		})
	}
}
