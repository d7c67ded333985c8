package workload

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// defaultBuffer and ourHeartbeat are keyweir's defaults.
const (
	defaultBuffer = 64 << 20
	ourHeartbeat  = 500 * time.Millisecond
)

func liveSpec(rate int, warmup, window time.Duration) trial.Spec {
	const partitions = 6
	return trial.Spec{
		Kind: trial.Live, Data: plain(partitions+int(float64(rate)*(warmup+window).Seconds()), partitions),
		Members: 1, Concurrency: 64, Rate: rate, Warmup: warmup, Window: window, Trace: true,
	}
}

func latency(z Size) Workload {
	spec := liveSpec(1000, z.Warmup/2, z.Window)
	idle := with(spec, func(s *trial.Spec) { s.Idle = z.Window * 2 / 3 })
	return Workload{
		Name: "latency", Group: "core", About: "1,000 records a second and an empty handler, then silence.",
		Columns: []trial.Metric{trial.P99, trial.P50, trial.IdleCPU, trial.Unfinished},
		Entrants: slices.Concat(enter(idle, "keyweir", "bare"),
			enter(spec, "sarama", "kafka-go", "confluent", "watermill", "parallel-consumer", "spring")),
		Targets: []Target{
			atMost(1, "p99 − bare's, ms", difference(own(trial.P99), Figure("bare", trial.P99))),
			atMost(1, "idle CPU, % of a core", own(trial.IdleCPU)),
		},
		Absent: "lanes and waves add nothing to the bare loop at this rate.",
	}
}

// hotKeys shrinks keyweir's buffer along with the duration, so that the hot key
// overflows it at the same point of a short run as of a 90 s one.
func hotKeys(z Size) []Workload {
	even := with(liveSpec(5000, z.Warmup, z.Duration), func(s *trial.Spec) {
		s.ValueBytes, s.Concurrency, s.Delay = 2000, 256, 5*time.Millisecond
		s.BufferBytes = max(1<<20, z.shrunk(defaultBuffer))
	})
	peers := []string{"lanes", "waves", "parallel-consumer"}
	one := func(name, about string, spread trial.Spread) Workload {
		spec := with(even, func(s *trial.Spec) { s.Spread = spread })
		return Workload{
			Name: name, Group: "long", Long: true,
			About:    "5,000 records a second and a 5 ms handler. " + about + " Times are those of the keys that are not hot.",
			Columns:  []trial.Metric{trial.P99, trial.P50, trial.Unfinished, trial.Heap},
			Entrants: slices.Concat(enter(spec, "keyweir"), enter(even, "keyweir/even-keys"), enter(spec, peers...)),
			Targets: []Target{
				atMost(2, "p99 ÷ p99 with even keys", Ratio(own(trial.P99), Figure("keyweir/even-keys", trial.P99))),
				atMost(0.1, "p99 ÷ the best peer's", Ratio(own(trial.P99), best(slices.Min, trial.P99, peers...))),
			},
			Absent: serialPeers + ", or 1,200 a second, so they fall behind with no hot key at all.",
		}
	}
	return []Workload{
		one("hot-key", "One key has 20% of them, and overflows the buffer.", trial.Hot),
		one("hot-zipf", "Keys follow Zipf's law, with exponent 1.1.", trial.Zipf),
	}
}

func handover(z Size) Workload {
	spec := with(tailSpec(z), func(s *trial.Spec) {
		s.Kind, s.Members, s.Concurrency, s.Trace, s.Window = trial.Handover, 4, 64, true, z.Duration/5
		// A member with one partition takes 8,600 records a second from it.
		s.Records = int(6 * 8600 * (s.Window + 20*time.Second).Seconds())
	})
	quick := with(spec, func(s *trial.Spec) { s.Heartbeat = ourHeartbeat })
	entrants := enter(spec, "keyweir")
	for _, peer := range []string{"waves", "sarama", "kafka-go", "confluent", "watermill", "parallel-consumer", "spring"} {
		entrants = append(entrants, Entrant{peer + "/our-heartbeat", quick}, Entrant{peer + "/default", spec})
	}
	return Workload{
		Name: "handover", Group: "long", Long: true,
		About: "A rolling restart of 4 members on tail's backlog. A gap is the longest time in which a partition finished no record; " +
			"for a peer it can include a 250 ms call, or time that the member spent on records it had fetched from another partition.",
		Columns: []trial.Metric{trial.MoveGap, trial.StayGap, trial.Repeats, trial.Rate}, Entrants: entrants,
		Targets: []Target{
			atMost(0, "repeats", own(trial.Repeats)),
			atMost(100, "gap on partitions that stay, ms", own(trial.StayGap)),
			atMost(2000, "gap on partitions that move, ms", own(trial.MoveGap)),
		},
		Absent: "lanes commit ahead of their handlers, so a restart loses records. bare finishes a whole poll before it can give a partition up.",
	}
}
