package workload

import (
	"slices"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// Round holds the figures of one round, by entrant.
type Round map[string]trial.Figures

// A Measure takes one number from a round, if the round has what it needs.
type Measure func(Round) (value float64, ok bool)

// Target is a bound on the median of a measure.
type Target struct {
	Name    string
	Measure Measure
	Bound   float64
	AtMost  bool
}

// Met reports whether a value is within the bound.
func (t Target) Met(value float64) bool {
	if t.AtMost {
		return value <= t.Bound
	}
	return value >= t.Bound
}

func atLeast(bound float64, name string, m Measure) Target { return Target{name, m, bound, false} }
func atMost(bound float64, name string, m Measure) Target  { return Target{name, m, bound, true} }

// Figure measures one entrant's metric.
func Figure(label string, metric trial.Metric) Measure {
	return func(r Round) (float64, bool) {
		value, ok := r[label][metric]
		return value, ok
	}
}

func own(metric trial.Metric) Measure { return Figure("keyweir", metric) }

// Ratio measures a divided by b, where b is above zero.
func Ratio(a, b Measure) Measure {
	return func(r Round) (float64, bool) {
		x, okX := a(r)
		y, okY := b(r)
		return x / y, okX && okY && y > 0
	}
}

func difference(a, b Measure) Measure {
	return func(r Round) (float64, bool) {
		x, okX := a(r)
		y, okY := b(r)
		return x - y, okX && okY
	}
}

// best measures the pick of those entrants that ran.
func best(pick func([]float64) float64, metric trial.Metric, labels ...string) Measure {
	return func(r Round) (float64, bool) {
		var values []float64
		for _, label := range labels {
			if value, ok := r[label][metric]; ok {
				values = append(values, value)
			}
		}
		if len(values) == 0 {
			return 0, false
		}
		return pick(values), true
	}
}

// faster is the target that keyweir's rate is at least bound times a peer's.
func faster(bound float64, peer string) Target {
	return atLeast(bound, "rate ÷ "+peer, Ratio(own(trial.Rate), Figure(peer, trial.Rate)))
}

func fasterThanAll(bound float64, name string, peers ...string) Target {
	return atLeast(bound, "rate ÷ "+name, Ratio(own(trial.Rate), best(slices.Max, trial.Rate, peers...)))
}

func heapWithin(buffer int, heap Measure) Target {
	return atMost(2*float64(buffer)/(1<<20)+32, "live heap, MiB (twice the buffer + 32)", heap)
}
