package measure_test

import (
	"testing"
	"time"

	"github.com/keyweir/keyweir/examples/internal/measure"
)

func TestLedgerCatchesPlantedFaults(t *testing.T) {
	for name, tt := range map[string]struct {
		handled []int
		want    measure.Counts
		passes  bool
	}{
		"clean":   {[]int{0, 1, 2}, measure.Counts{Sent: 3}, true},
		"repeat":  {[]int{0, 1, 0, 1, 2}, measure.Counts{Sent: 3, Repeated: 2}, true},
		"loss":    {[]int{0, 2}, measure.Counts{Sent: 3, Lost: 1}, false},
		"reorder": {[]int{0, 2, 1}, measure.Counts{Sent: 3, OutOfOrder: 1}, false},
	} {
		var l measure.Ledger
		for range 3 {
			l.Sent("k")
		}
		for _, seq := range tt.handled {
			l.Handled("k", seq)
		}
		if got := l.Counts(); got != tt.want || (got.Check() == nil) != tt.passes {
			t.Errorf("%s: got %v and %v, want %v", name, got, got.Check(), tt.want)
		}
	}
}

func TestPercentileIsTheNearestRank(t *testing.T) {
	var times measure.Times
	for i := range time.Duration(200) {
		times.Add(200 - i)
	}
	for p, want := range map[int]time.Duration{1: 2, 50: 100, 99: 198, 100: 200} {
		if got := times.Percentile(p); got != want {
			t.Errorf("p%d is %d, want %d", p, got, want)
		}
	}
}
