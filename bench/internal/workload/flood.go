package workload

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// floods time the other tenants while a flood lasts, which at the ideal rate is
// about twice the window. Below 10 s the flood and the buffer shrink with the window.
func floods(z Size) []Workload {
	const rate, workers, delay = 200, 256, 50 * time.Millisecond
	window := min(z.Duration, 10*time.Second)
	one := func(name, about string, valueBytes int) Workload {
		alone := with(liveSpec(rate, 0, window), func(s *trial.Spec) {
			s.ValueBytes, s.Concurrency, s.Delay, s.Tenants = valueBytes, workers, delay, true
			s.BufferBytes = int(defaultBuffer * window.Seconds() / 10)
		})
		spec := with(alone, func(s *trial.Spec) {
			s.FloodKeys = int(10_000 * window.Seconds())
			s.Keys, s.Records = s.Keys+s.FloodKeys, s.Records+s.FloodKeys
		})
		blind := with(spec, func(s *trial.Spec) { s.Tenants = false })
		limit := with(steadySpec(z), func(s *trial.Spec) { s.Records, s.Delay = z.backlog(int(workers*time.Second/delay)), delay })
		peers := []string{"lanes", "waves", "parallel-consumer"}
		return Workload{
			Name: name, Group: "long", Long: true,
			About: "One tenant queues 100,000 keys" + about + ", and then 100 others send 200 records a second in all. " +
				"A 50 ms handler, 256 calls at once. Times are those of the others.",
			Columns: []trial.Metric{trial.P99, trial.P50, trial.Unfinished, trial.Rate, trial.Heap},
			Entrants: slices.Concat(enter(spec, "keyweir"), enter(alone, "keyweir/no-flood"), enter(blind, "keyweir/no-tenants"),
				ideal(limit), enter(blind, peers...)),
			Targets: []Target{
				atMost(2, "p99 ÷ p99 with no flood", Ratio(own(trial.P99), Figure("keyweir/no-flood", trial.P99))),
				atMost(0.1, "p99 ÷ the best peer's", Ratio(own(trial.P99), best(slices.Min, trial.P99, peers...))),
				faster(0.95, "ideal"),
			},
			Absent: serialPeers + ", or 120 a second, so they fall behind with no flood at all.",
		}
	}
	return []Workload{one("flood", "", 100), one("flood-large", ", which come to three times the buffer", 2000)}
}
