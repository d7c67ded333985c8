package trial

import (
	"math"
	"path/filepath"
	"testing"
)

func TestLedgerTellsOrderFromSkipsSwapsAndRepeats(t *testing.T) {
	for name, test := range map[string]struct {
		order                      Order
		seqs                       []uint32
		count, disordered, repeats int
	}{
		"in order":           {seqs: []uint32{0, 1, 2}, count: 3},
		"skipped":            {seqs: []uint32{0, 2}, count: 1, disordered: 1},
		"swapped":            {seqs: []uint32{1, 0}, count: 1, disordered: 1},
		"repeated":           {seqs: []uint32{0, 1, 0, 1, 2}, count: 3, repeats: 2},
		"swapped, no order":  {order: Unordered, seqs: []uint32{2, 0, 1}, count: 3},
		"repeated, no order": {order: Unordered, seqs: []uint32{2, 2}, count: 1, repeats: 1},
	} {
		t.Run(name, func(t *testing.T) {
			layout := NewLayout(filepath.Join(t.TempDir(), "ledger"), Spec{Order: test.order, Data: Data{Records: 3, Keys: 1}})
			contestant, referee := open(t, layout), open(t, layout)
			for _, seq := range test.seqs {
				contestant.Finish(Event{ID: seq, Seq: seq}, 0)
			}
			got := [...]int{referee.Count(), referee.Progress(), referee.Disordered(), referee.Repeats()}
			if want := [...]int{test.count, test.count, test.disordered, test.repeats}; got != want {
				t.Errorf("count, progress, disordered and repeats are %v, want %v", got, want)
			}
		})
	}
}

func TestOverlappingCallsOfOneKeyAreAFault(t *testing.T) {
	l := open(t, NewLayout(filepath.Join(t.TempDir(), "ledger"), Spec{Data: Data{Records: 2, Keys: 1}}))
	first, second := Event{}, Event{ID: 1, Seq: 1}
	l.Begin(first)
	l.Begin(second)
	l.Finish(first, 0)
	l.Finish(second, 0)
	if l.Disordered() != 1 {
		t.Errorf("%d faults, want 1", l.Disordered())
	}
}

func TestStreamHasTheStatedShares(t *testing.T) {
	const records = 100_000
	share := func(spread Spread, counts func(Event) bool) (n float64) {
		stream := NewStream(Data{Records: records, Partitions: 6, Keys: 10_000, Spread: spread})
		for id := range records {
			if counts(stream.Event(id)) {
				n++
			}
		}
		return n / records
	}
	for name, pair := range map[string][2]float64{
		"slow":    {share("", func(e Event) bool { return e.Marks&markSlow != 0 }), 0.01},
		"failing": {share("", func(e Event) bool { return e.Marks&markFails != 0 }), 0.1},
		"hot":     {share(Hot, func(e Event) bool { return e.Chain == 0 }), 0.2},
	} {
		if math.Abs(pair[0]/pair[1]-1) > 0.03 {
			t.Errorf("%v of records are %s, want %v", pair[0], name, pair[1])
		}
	}
}

func open(t *testing.T, layout Layout) *Ledger {
	l, err := OpenLedger(layout)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}
