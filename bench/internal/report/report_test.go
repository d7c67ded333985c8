package report

import (
	"encoding/xml"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/bench/internal/workload"
)

// steady returns a result with one round for each pair of keyweir's and ideal's rates.
func steady(rates ...[2]float64) Result {
	r := Result{Broker: "kfake <1>", Workload: "steady", Size: workload.Smoke}
	for _, pair := range rates {
		r.Rounds = append(r.Rounds, workload.Round{"keyweir": {trial.Rate: pair[0]}, "ideal/staggered": {trial.Rate: pair[1]}})
	}
	return r
}

func TestVerdictFollowsTheMedianOfRatiosWithinRounds(t *testing.T) {
	failed := steady([2]float64{100, 100})
	failed.Failures = map[string]string{"keyweir": "out of order"}
	for want, result := range map[string]Result{
		"| 0.98 (0.5 to 1) | ≥ 0.97 | 3 | met |":       steady([2]float64{98, 100}, [2]float64{200, 400}, [2]float64{10, 10}),
		"| 0.9 (0.5 to 1) | ≥ 0.97 | 3 | **missed** |": steady([2]float64{90, 100}, [2]float64{200, 400}, [2]float64{10, 10}),
		"| 0.0002 | ≥ 0.97 |":                          steady([2]float64{12, 56_000}),
		"| 1 | **failed** |":                           failed,
		"| 0 | not measured |":                         steady(),
	} {
		if got := (Results{result}).Markdown(); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestSavedRoundsPoolOnlyWithLikeOnes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	if err := (Results{steady([2]float64{1, 2})}).Save(path); err != nil {
		t.Fatal(err)
	}
	results, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	other := steady([2]float64{3, 4})
	if err := results.Pool(other); err != nil || !strings.Contains(results.Markdown(), "0.625 (0.5 to 0.75)") {
		t.Errorf("pooling gave %v and:\n%s", err, results.Markdown())
	}
	other.Size.Window *= 2
	if err := results.Pool(other); err == nil {
		t.Error("rounds with different windows were pooled")
	}
}

func TestChartDrawsBarsToScale(t *testing.T) {
	var chart struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"g>rect"`
	}
	if err := xml.Unmarshal([]byte(Results{steady([2]float64{50, 100})}.SVG()), &chart); err != nil {
		t.Fatal(err)
	}
	if len(chart.Bars) != 2 || chart.Bars[0].Width != 2*chart.Bars[1].Width {
		t.Errorf("the bars are %v, want two, the first twice as long", chart.Bars)
	}
}
