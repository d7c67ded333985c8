package faults

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// story builds the evidence for one key, whose records are at offsets 0 to 3.
type story struct{ Evidence }

func newStory() *story {
	s := new(story)
	for offset := range int64(4) {
		s.Sent = append(s.Sent, Sent{Place: Place{0, offset}, Key: "k"})
	}
	return s
}

func at(millis int) time.Time { return time.UnixMilli(1e12 + int64(millis)) }

// call adds a call. With no outcomes it never ends.
func (s *story) call(member string, start, end int, outcomes string, offsets ...int64) CallID {
	c := &Call{CallID: CallID{member, int64(len(s.Calls) + 1)}, Start: at(start), Outcomes: outcomes}
	if outcomes != "" {
		c.End = at(end)
	}
	for _, offset := range offsets {
		c.Records = append(c.Records, Place{0, offset})
	}
	s.Calls = append(s.Calls, c)
	return c.CallID
}

// does adds a successful call for each offset, 10 ms apart.
func (s *story) does(member string, start int, offsets ...int64) {
	for i, offset := range offsets {
		s.call(member, start+10*i, start+10*i+5, "d", offset)
	}
}

func (s *story) fault(kind Kind, start, healed, settled int, victims ...string) {
	s.Faults = append(s.Faults, Fault{Kind: kind, Victims: victims, Start: at(start), Healed: at(healed), Settled: at(settled)})
}

func TestCheckerCatchesWhatIsPlanted(t *testing.T) {
	for _, test := range []struct {
		name  string
		plant func(s *story)
		want  []Rule
	}{
		{"a loss at the end", func(s *story) { s.does("a", 0, 0, 1, 2) }, []Rule{Lost}},
		{"a loss in the middle", func(s *story) { s.does("a", 0, 0, 2, 3) }, []Rule{Lost, OutOfOrder}},
		{"a record whose only call was cancelled", func(s *story) {
			s.does("a", 0, 0, 1, 2)
			s.call("a", 100, 110, "c", 3)
		}, []Rule{Lost}},
		{"a record whose only call was killed", func(s *story) {
			s.does("a", 0, 0, 1, 2)
			s.call("a", 100, 0, "", 3)
			s.fault(Kill, 200, 201, 4000, "a")
		}, []Rule{Lost}},
		{"a loss in a share group", func(s *story) {
			s.Unordered = true
			s.does("a", 0, 3, 0, 2)
		}, []Rule{Lost}},
		{"a reorder", func(s *story) { s.does("a", 0, 0, 2, 1, 3) }, []Rule{OutOfOrder}},
		{"a reorder in a batch", func(s *story) { s.call("a", 0, 5, "dddd", 0, 2, 1, 3) }, []Rule{OutOfOrder}},
		{"a gap in the replay after a crash", func(s *story) {
			s.does("a", 0, 0, 1, 2)
			s.fault(Kill, 100, 101, 4000, "a")
			s.does("b", 3500, 1, 3)
		}, []Rule{OutOfOrder}},
		{"an overlap", func(s *story) {
			s.call("a", 0, 50, "d", 0)
			s.does("a", 20, 1, 2, 3)
		}, []Rule{Overlap}},
		{"a call that goes on in a member that is cut off", func(s *story) {
			s.fault(BlackHole, 100, 5000, 6000, "a")
			s.call("a", 200, 4000, "c", 0)
			s.does("b", 3500, 0, 1, 2, 3)
		}, []Rule{Overlap}},
		{"a frozen call that goes on long after the thaw", func(s *story) {
			s.call("a", 0, 7000, "c", 0)
			s.fault(Freeze, 100, 5000, 6000, "a")
			s.does("b", 3500, 0, 1, 2, 3)
		}, []Rule{Overlap}},
		{"a thawed member that works through its queue", func(s *story) {
			s.fault(Freeze, 100, 5000, 6000, "a")
			s.does("b", 3500, 0, 1, 2, 3)
			s.does("a", 5001, 0, 1, 2, 3)
		}, []Rule{CleanRepeat}},
		{"a repeat across a clean handover", func(s *story) {
			s.does("a", 0, 0, 1)
			s.fault(ScaleDown, 100, 200, 500)
			s.does("b", 300, 1, 2, 3)
		}, []Rule{CleanRepeat}},
		{"a clean repeat that shows only after its first owner has crashed", func(s *story) {
			s.does("a", 0, 0, 1)
			s.fault(ScaleUp, 100, 200, 500)
			s.fault(Kill, 600, 601, 4000, "a")
			s.does("b", 3500, 1, 2, 3)
		}, []Rule{CleanRepeat}},
		{"a clean repeat of work done just before a cut that is over", func(s *story) {
			s.does("a", 0, 0, 1)
			s.fault(Cut, 100, 2000, 2500, "a")
			s.does("a", 2600, 2)
			s.fault(ScaleDown, 3000, 3100, 3500)
			s.does("b", 3200, 1)
			s.call("b", 3300, 3310, "dd", 2, 3)
		}, []Rule{CleanRepeat}},
		{"a repeat of a bystander's work", func(s *story) {
			s.does("a", 0, 0, 1)
			s.fault(Kill, 100, 101, 4000, "c")
			s.does("b", 3500, 1, 2, 3)
		}, []Rule{CleanRepeat}},
		{"a repeat of work from long before a crash", func(s *story) {
			s.does("a", 0, 0, 1)
			s.fault(Kill, 5000, 5001, 9000, "a")
			s.does("b", 8500, 1, 2, 3)
		}, []Rule{CleanRepeat}},
		{"a repeat of a dead letter from long before a crash", func(s *story) {
			s.Sent[0].Poison = true
			s.fault(Kill, 5000, 5001, 9000, "a")
			s.Letters = []Letter{{Place{0, 0}, s.call("a", 0, 5, "f", 0), at(10)}, {Place{0, 0}, s.call("b", 8400, 8405, "f", 0), at(8410)}}
			s.does("b", 8500, 1, 2, 3)
		}, []Rule{CleanRepeat}},
		{"a repeat of old work from the batch of a slow dead letter", func(s *story) {
			s.Sent[1].Poison = true
			s.fault(Kill, 5000, 5001, 9000, "a")
			s.Letters = []Letter{{Place{0, 1}, s.call("a", 0, 5, "df", 0, 1), at(4990)}, {Place{0, 1}, s.call("b", 8400, 8405, "df", 0, 1), at(8410)}}
			s.does("b", 8500, 2, 3)
		}, []Rule{CleanRepeat}},
		{"a key that moves on before its dead letter is written", func(s *story) {
			s.Sent[0].Poison = true
			s.Letters = []Letter{{Place{0, 0}, s.call("a", 0, 5, "f", 0), at(500)}}
			s.does("a", 100, 1, 2, 3)
		}, []Rule{OutOfOrder}},
		{"a healthy dead letter", func(s *story) {
			s.Letters = []Letter{{Place{0, 0}, s.call("a", 0, 5, "f", 0), at(10)}}
			s.does("a", 100, 1, 2, 3)
		}, []Rule{HealthyLetter}},
		{"a healthy dead letter in a share group", func(s *story) {
			s.Unordered, s.Letters = true, []Letter{{Place: Place{0, 0}, At: at(10)}}
			s.does("a", 100, 1, 2, 3)
		}, []Rule{HealthyLetter}},
		{"a record from nowhere", func(s *story) { s.does("a", 0, 0, 1, 2, 3, 4) }, []Rule{NeverSent}},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newStory()
			test.plant(s)
			verdict := Check(s.Evidence)
			if got := slices.Sorted(maps.Keys(verdict.Violations)); !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", verdict.Violations, test.want)
			}
			report := Report{Results: []Result{{Faults: s.Faults, Verdict: verdict}}}
			if report.Passed() || !strings.Contains(report.String(), string(test.want[0])+" (") {
				t.Errorf("the report hides it:\n%v", report)
			}
		})
	}
}

func TestCheckerAllowsWhatIsPromisedAndCountsRepeats(t *testing.T) {
	for _, test := range []struct {
		name    string
		tell    func(s *story)
		repeats []int
	}{
		{"a retry across a clean handover", func(s *story) {
			s.call("a", 0, 5, "dff", 0, 1, 2)
			s.fault(RollingRestart, 100, 200, 500)
			s.does("b", 300, 1, 2, 3)
		}, []int{0}},
		{"a replay after a kill", func(s *story) {
			s.does("a", 0, 0, 1, 2)
			s.call("a", 90, 0, "", 3)
			s.fault(Kill, 100, 101, 4000, "a")
			s.call("b", 3400, 3410, "f", 1)
			s.does("b", 3500, 1, 2, 3)
		}, []int{2}},
		{"a frozen call that ends after the next owner's", func(s *story) {
			s.does("a", 0, 0)
			s.call("a", 90, 5001, "d", 1)
			s.fault(Freeze, 100, 5000, 6000, "a")
			s.does("b", 3500, 0, 1, 2, 3)
		}, []int{2}},
		{"a call that was frozen before it read the clock", func(s *story) {
			s.fault(Freeze, 100, 5000, 6000, "a")
			s.does("b", 3500, 0, 1, 2)
			s.call("a", 5001, 5002, "c", 0)
			s.does("b", 5100, 3)
		}, []int{0}},
		{"a dead letter that a kill repeats", func(s *story) {
			s.Sent[0].Poison = true
			s.fault(Kill, 100, 101, 4000, "a")
			s.Letters = []Letter{{Place{0, 0}, s.call("a", 0, 5, "f", 0), at(10)}, {Place{0, 0}, s.call("b", 3400, 3405, "f", 0), at(3410)}}
			s.does("b", 3500, 1, 2, 3)
		}, []int{1}},
		{"a slow dead letter that lands as a broker is killed", func(s *story) {
			s.Sent[0].Poison = true
			s.fault(BrokerKill, 2000, 12000, 12500, "a", "b")
			s.Letters = []Letter{{Place{0, 0}, s.call("a", 0, 5, "f", 0), at(2050)}, {Place{0, 0}, s.call("b", 9000, 9005, "f", 0), at(9010)}}
			s.does("b", 9100, 1, 2, 3)
		}, []int{1}},
		{"disorder and repeats in a share group", func(s *story) {
			s.Unordered = true
			s.does("a", 0, 3, 1)
			s.fault(Kill, 100, 101, 4000, "a")
			s.does("b", 200, 2, 3, 0)
			s.fault(ScaleUp, 5000, 5001, 5500)
			s.does("b", 5100, 2)
		}, []int{2, 0}},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newStory()
			test.tell(s)
			if verdict := Check(s.Evidence); len(verdict.Violations) > 0 || !slices.Equal(verdict.Repeats, test.repeats) {
				t.Errorf("got violations %q and repeats %v, want none and %v", verdict.Violations, verdict.Repeats, test.repeats)
			}
		})
	}
}

func TestSecondCrashDuringAReplayLeavesTheFirstItsRepeats(t *testing.T) {
	for second, violations := range map[Kind]int{Kill: 0, RollingRestart: 1} {
		s := newStory()
		s.does("a", 0, 0, 1, 2, 3)
		s.fault(Kill, 100, 101, 4000, "a")
		s.does("b", 5000, 0, 1)
		s.fault(second, 5100, 5101, 9000, "b")
		s.call("c", 8000, 8005, "ddd", 1, 2, 3)
		if v := Check(s.Evidence); len(v.Violations[CleanRepeat]) != violations || v.Repeats[0] != 4 {
			t.Errorf("after %v: repeats %v and violations %v", second, v.Repeats, v.Violations)
		}
	}
}

func TestWithExactlyOnceALaterCrashAnswersForWorkFromAnEarlierFault(t *testing.T) {
	for second, violations := range map[Kind]int{BlackHoleAll: 0, RollingRestart: 1} {
		s := newStory()
		s.Once = true
		s.fault(TxnCoordinatorKill, 100, 2000, 2500, "a")
		s.does("a", 1000, 0)
		s.does("a", 2600, 1)
		s.fault(second, 3000, 8000, 9000, "a")
		s.call("a", 8500, 8505, "d", 0)
		s.does("a", 8600, 1, 2, 3)
		if v := Check(s.Evidence); min(len(v.Violations[CleanRepeat]), 1) != violations {
			t.Errorf("after %v: violations %v", second, v.Violations)
		}
	}
}
