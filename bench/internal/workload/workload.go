// Package workload lists the workloads: their shapes, entrants and targets.
package workload

import (
	"slices"
	"strings"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// Workload is one comparison.
type Workload struct {
	Name     string
	Group    string // selects several workloads at once
	About    string
	Long     bool           // has a round count of its own
	Columns  []trial.Metric // the first is the one that is compared and drawn
	Entrants []Entrant
	Targets  []Target
	Absent   string // which peers do not take part, and why
}

// Entrant is a contestant with its settings. Its label is the contestant's
// name, followed by a slash and a variant if it enters more than once.
type Entrant struct {
	Label string
	Spec  trial.Spec
}

// Contestant returns the name of the program that a label runs.
func Contestant(label string) string {
	name, _, _ := strings.Cut(label, "/")
	return name
}

// Size sets how much work the workloads do.
type Size struct {
	Scale    float64       // multiplies record counts and buffers that do not follow from the times
	Warmup   time.Duration // before a window
	Window   time.Duration // of steady work
	Duration time.Duration // of the hot-key workloads; the other long ones follow from it
}

// Smoke is the size that checks correctness only.
var Smoke = Size{Scale: 0.01, Warmup: 50 * time.Millisecond, Window: 100 * time.Millisecond, Duration: time.Second}

func (z Size) scaled(n int) int { return max(1, int(float64(n)*z.Scale)) }

// shrunk returns the part of n that is in proportion to a Duration below 90 s.
func (z Size) shrunk(n int) int { return min(n, int(float64(n)*z.Duration.Seconds()/90)) }

// backlog returns enough records for a window at up to rate records a second,
// with time to spare for a group to form.
func (z Size) backlog(rate int) int {
	return int(float64(rate) * 1.25 * (z.Warmup + z.Window + 600*time.Millisecond).Seconds())
}

// All returns every workload, in an order that lets neighbours share a topic.
func All(z Size) []Workload {
	return slices.Concat(
		[]Workload{cheap(z), telemetry(z), batch(z), growth(z), steady(z), tail(z), failing(z), wide(z), queue(z), latency(z)},
		hotKeys(z), []Workload{handover(z)}, crowds(z), floods(z), exactlyOnce(z), produce(z), memory(z), shapes(z))
}

// enter returns an entrant for each label, all with the same settings.
func enter(spec trial.Spec, labels ...string) (entrants []Entrant) {
	for _, label := range labels {
		entrants = append(entrants, Entrant{label, spec})
	}
	return entrants
}

// with returns a changed copy of spec.
func with(spec trial.Spec, change func(*trial.Spec)) trial.Spec {
	change(&spec)
	return spec
}

func ideal(spec trial.Spec) []Entrant {
	spec.Order = trial.Unordered
	return enter(spec, "ideal")
}

// plain is the usual content: raw values of 100 bytes over 10,000 keys.
func plain(records, partitions int) trial.Data {
	return trial.Data{Records: records, Partitions: partitions, Keys: 10_000, ValueBytes: 100, BatchBytes: 128 << 10}
}
