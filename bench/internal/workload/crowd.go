package workload

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

func crowds(z Size) []Workload { return []Workload{crowd(z), crowdGrowth(z)} }

// crowdSpec shrinks the buffer, the time and the keys together, so that the keys
// overflow the buffer at the same point of a short run as of a whole one.
func crowdSpec(z Size, keys int) trial.Spec {
	const rate, valueBytes, every = 5000, 1000, 10
	buffer := z.shrunk(defaultBuffer)
	window := (time.Duration(2*buffer/valueBytes*every) * time.Second / rate).Round(time.Millisecond)
	rest := window / 10
	return with(liveSpec(rate, z.Warmup, window+2*rest), func(s *trial.Spec) {
		s.Kind, s.Window, s.Rest, s.BufferBytes = trial.Crowd, window, rest, buffer
		s.ValueBytes, s.Concurrency, s.Delay = valueBytes, 256, 5*time.Millisecond
		s.CrowdKeys, s.CrowdEvery, s.Broken = max(100, z.shrunk(keys)), every, true
		s.Keys += s.CrowdKeys
	})
}

func crowd(z Size) Workload {
	const healthy = "keyweir/no-failures"
	w := Workload{
		Name: "crowd", Group: "long", Long: true,
		About: "5,000 records a second and a 5 ms handler. A tenth are on 100,000 keys (or 10,000, or 100), which fail until their records " +
			"come to twice the buffer. The member is then restarted, and the keys are mended. Times are those of the healthy keys.",
		Columns: []trial.Metric{
			trial.P99, trial.FailingP99, trial.RestartWait, trial.MendingP99, trial.Unfinished, trial.Repeats,
			trial.CatchUp, trial.Left, trial.LogReads, trial.WireReads, trial.Heap, trial.CPU,
		},
		Absent: serialPeers + ". lanes and waves retry in place, so the first failing keys stop them.",
	}
	for _, size := range []struct {
		name, variant string
		keys          int
	}{{"100,000", "", 100_000}, {"10,000", "/10k", 10_000}, {"100", "/100", 100}} {
		spec, ours, peer := crowdSpec(z, size.keys), "keyweir"+size.variant, "parallel-consumer"+size.variant
		w.Entrants = append(w.Entrants, Entrant{ours, spec}, Entrant{peer, with(spec, func(s *trial.Spec) { s.CatchUp = time.Minute })})
		against := func(other string, metric trial.Metric) Measure {
			return Ratio(Figure(ours, metric), Figure(other, metric))
		}
		for _, target := range []Target{
			atMost(2, "p99 ÷ p99 with no failures", against(healthy, trial.P99)),
			atMost(2, "the same before the restart", against(healthy, trial.FailingP99)),
			atMost(0.1, "p99 ÷ parallel-consumer's", against(peer, trial.P99)),
			atMost(0, "repeats", Figure(ours, trial.Repeats)),
			atMost(4, "times that the log is read", Figure(ours, trial.LogReads)),
			heapWithin(spec.BufferBytes, Figure(ours, trial.Heap)),
		} {
			target.Name = size.name + " keys: " + target.Name
			w.Targets = append(w.Targets, target)
		}
	}
	w.Entrants = append(w.Entrants, Entrant{healthy, with(crowdSpec(z, 100_000), func(s *trial.Spec) { s.Broken = false })})
	return w
}

// crowdGrowth takes a waiting key's cost as the difference from a trial with the
// same records and no failures. In crowd, the healthy traffic would hide it.
func crowdGrowth(z Size) Workload {
	var entrants []Entrant
	costs := func(label, healthy string, keys int) (cpu, heap Measure) {
		spec := trial.Spec{Kind: trial.Waiting, Data: plain(6+2*keys, 6), Members: 1, Concurrency: 256, Trace: true}
		spec.Keys, spec.ValueBytes, spec.CrowdKeys, spec.CrowdEvery = spec.Keys+keys, 1000, keys, 2
		entrants = slices.Concat(entrants, enter(with(spec, func(s *trial.Spec) { s.Broken = true }), label), enter(spec, healthy))
		each := func(metric trial.Metric) Measure {
			return Ratio(difference(Figure(label, metric), Figure(healthy, metric)), func(Round) (float64, bool) { return float64(keys), true })
		}
		return each(trial.TotalCPU), each(trial.WaitingHeap)
	}
	cpu, heap := costs("keyweir", "keyweir/no-failures", z.scaled(100_000))
	fewCPU, fewHeap := costs("keyweir/tenth", "keyweir/tenth-no-failures", z.scaled(10_000))
	return Workload{
		Name: "crowd-growth", Group: "core",
		About: "A backlog with an empty handler, in which every other record has a failing key of its own: " +
			"100,000 of them, or a tenth of that. Once all have failed, the member is restarted and they are mended.",
		Columns:  []trial.Metric{trial.TotalCPU, trial.WaitingHeap, trial.Heap, trial.CatchUp, trial.Repeats, trial.LogReads, trial.WireReads},
		Entrants: entrants,
		Targets: []Target{
			atMost(1.25, "CPU for each waiting key ÷ that at a tenth", Ratio(cpu, fewCPU)),
			atMost(1.25, "heap for each waiting key ÷ that at a tenth", Ratio(heap, fewHeap)),
			atMost(0, "repeats", own(trial.Repeats)),
		},
	}
}
