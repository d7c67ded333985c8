package workload

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

var (
	costColumns = []trial.Metric{trial.Rate, trial.CPU, trial.Allocs, trial.AllocBytes}
	rateColumns = []trial.Metric{trial.Rate, trial.CPU}
)

const serialPeers = "bare, sarama, kafka-go, confluent, watermill and spring make at most one call at a time for each partition"

func cheapSpec(z Size) trial.Spec {
	return trial.Spec{Kind: trial.Drain, Data: plain(z.scaled(3_000_000), 12), Members: 1, Concurrency: 64}
}

// limited stops a drain when the window ends, for contestants that would take long.
func limited(z Size, spec trial.Spec) trial.Spec {
	spec.Window = max(z.Window, time.Second)
	return spec
}

func floor(spec trial.Spec) []Entrant {
	spec.Floor = true
	return enter(spec, "bare/floor")
}

func cheap(z Size) Workload {
	spec := cheapSpec(z)
	few := with(limited(z, spec), func(s *trial.Spec) { s.Concurrency = 8 })
	return Workload{
		Name: "cheap", Group: "core", About: "A backlog of raw records and an empty handler.", Columns: costColumns,
		Entrants: slices.Concat(enter(spec, "keyweir", "bare"), floor(spec), enter(few, "lanes", "waves", "parallel-consumer"),
			enter(limited(z, spec), "sarama", "kafka-go", "confluent", "watermill", "spring")),
		Targets: []Target{
			faster(0.75, "bare"), faster(1, "sarama"), faster(1, "spring"), faster(2, "kafka-go"), faster(2, "confluent"),
			faster(2, "watermill"), faster(2, "parallel-consumer"),
		},
	}
}

func telemetry(z Size) Workload {
	spec := cheapSpec(z)
	on := with(limited(z, spec), func(s *trial.Spec) { s.Telemetry = true })
	added := func(with, without string) Measure {
		return difference(Figure(with, trial.CPU), Figure(without, trial.CPU))
	}
	return Workload{
		Name: "telemetry", Group: "core", About: "The cheap workload with SDK metrics on and 1% of traces sampled.",
		Columns:  []trial.Metric{trial.CPU, trial.Rate, trial.Allocs},
		Entrants: slices.Concat(enter(spec, "keyweir", "bare"), enter(on, "keyweir/otel", "bare/kotel")),
		Targets:  []Target{atMost(0.5, "added CPU ÷ kotel's", Ratio(added("keyweir/otel", "keyweir"), added("bare/kotel", "bare")))},
	}
}

func batch(z Size) Workload {
	const size, calls = 500, 4
	spec := trial.Spec{
		Kind: trial.Window, Data: plain(max(cheapSpec(z).Records, z.backlog(size*calls*200)), 12), Members: 1,
		Concurrency: calls, Batch: size, Delay: 5 * time.Millisecond, Warmup: z.Warmup, Window: z.Window,
	}
	return Workload{
		Name: "batch", Group: "core", About: "Four batches of 500 at once, each a 5 ms call.", Columns: costColumns,
		Entrants: slices.Concat(enter(spec, "keyweir"), ideal(spec), staggered(spec)), Targets: []Target{faster(0.9, "ideal")},
	}
}

func steadySpec(z Size) trial.Spec {
	return trial.Spec{
		Kind: trial.Window, Data: plain(z.backlog(51_200)+int(3*z.Warmup.Seconds()*51_200), 6), Members: 1,
		Concurrency: 256, Delay: 5 * time.Millisecond, Warmup: z.Warmup, Window: z.Window,
	}
}

func tailSpec(z Size) trial.Spec {
	return with(steadySpec(z), func(s *trial.Spec) { s.SlowDelay = 250 * time.Millisecond })
}

// lanes get a longer warm-up: they start with every queue full, and are at their
// lasting rate only once the quieter lanes have used up that head start.
func lanes(spec trial.Spec) []Entrant {
	spec.Warmup *= 4
	return enter(spec, "lanes")
}

// everyPeer enters all the peers. Those with one thread get a consumer for each
// partition, as their documentation advises, and a heartbeat that forms the group quickly.
func everyPeer(spec trial.Spec) []Entrant {
	several := with(spec, func(s *trial.Spec) { s.Members, s.Heartbeat = s.Partitions, 100*time.Millisecond })
	shallow := with(spec, func(s *trial.Spec) { s.LaneDepth = 16 })
	return slices.Concat(enter(spec, "keyweir"), ideal(spec), lanes(spec), enter(shallow, "lanes/16"),
		enter(spec, "bare", "waves", "sarama", "watermill", "parallel-consumer"),
		enter(several, "kafka-go", "confluent", "spring"))
}

// staggered is an ideal whose goroutines are out of step, as a consumer's are.
// Go wakes sleepers sooner when their timers fall due together.
func staggered(spec trial.Spec) []Entrant {
	spec.Order, spec.Stagger = trial.Unordered, spec.Delay
	return enter(spec, "ideal/staggered")
}

func steady(z Size) Workload {
	return Workload{
		Name: "steady", Group: "core", About: "A 5 ms handler, 256 calls at once.", Columns: rateColumns,
		Entrants: append(everyPeer(steadySpec(z)), staggered(steadySpec(z))...), Targets: []Target{faster(0.97, "ideal/staggered")},
	}
}

func tail(z Size) Workload {
	return Workload{
		Name: "tail", Group: "core", About: "As steady, but 1% of calls take 250 ms.", Columns: rateColumns,
		Entrants: everyPeer(tailSpec(z)),
		Targets:  []Target{faster(0.95, "ideal")},
	}
}

// failing has a ceiling: a failed call takes as long as any other, so there are 11 calls for every 10 records.
func failing(z Size) Workload {
	ceiling := func(r Round) (float64, bool) {
		rate, ok := Figure("keyweir/no-failures", trial.HealthyRate)(r)
		return rate * 10 / 11, ok
	}
	healthy := with(steadySpec(z), func(s *trial.Spec) { s.Trace = true })
	spec := with(healthy, func(s *trial.Spec) { s.Failing = true })
	return Workload{
		Name: "failing", Group: "core",
		About:    "As steady, but 10% of records, all in a fifth of the keys, fail once after a full call and wait about 100 ms.",
		Columns:  []trial.Metric{trial.HealthyRate, trial.Rate},
		Entrants: slices.Concat(enter(spec, "keyweir"), enter(healthy, "keyweir/no-failures"), lanes(spec), enter(spec, "waves", "parallel-consumer")),
		Targets:  []Target{atLeast(0.95, "healthy keys' rate ÷ its ceiling", Ratio(own(trial.HealthyRate), ceiling))},
		Absent:   serialPeers + ": see steady.",
	}
}

func wide(z Size) Workload {
	spec := with(steadySpec(z), func(s *trial.Spec) {
		s.Records, s.Keys, s.Concurrency, s.Delay = z.backlog(100_000), 200_000, 10_000, 100*time.Millisecond
	})
	return Workload{
		Name: "wide", Group: "core", About: "A 100 ms handler, 10,000 calls at once.", Columns: []trial.Metric{trial.Rate, trial.CPU, trial.Heap},
		Entrants: slices.Concat(enter(spec, "keyweir"), ideal(spec), enter(spec, "lanes", "waves")),
		Targets:  []Target{faster(0.95, "ideal")},
		Absent:   serialPeers + ", or 60 a second. parallel-consumer would need 10,000 threads, and its non-blocking modules take another kind of handler.",
	}
}

func queue(z Size) Workload {
	spec := with(tailSpec(z), func(s *trial.Spec) {
		s.Data = plain(z.backlog(34_400)+50_000, 1)
		s.BatchBytes, s.Protocol, s.Order = 16<<10, trial.Share, trial.Unordered
		s.Members, s.Concurrency, s.Window = 8, 32, 2*z.Window
	})
	polls := func(n int) trial.Spec { return with(spec, func(s *trial.Spec) { s.PollRecords = n }) }
	return Workload{
		Name: "queue", Group: "core",
		About: "A share group of 8 members on one partition, with tail's handler and 32 calls at once each. The topic was written in 16 kB batches. " +
			"Peers poll 32 records, or 250, which is an eighth of the broker's lock window.",
		Columns: []trial.Metric{trial.Rate, trial.Unevenness},
		Entrants: slices.Concat(enter(spec, "keyweir"), enter(polls(32), "poll-and-wait", "java-share"),
			enter(polls(250), "poll-and-wait/250", "java-share/250")),
		Targets: []Target{
			atLeast(6400, "records a second (80% of the lock window's 8,000)", own(trial.Rate)),
			faster(2, "poll-and-wait"),
			atMost(25, "furthest member from an even share, %", own(trial.Unevenness)),
		},
		Absent: "The other peers' harnesses use consumer groups, where one partition feeds one member.",
	}
}

func produce(z Size) []Workload {
	peers := []string{"bare", "sarama", "kafka-go", "confluent"}
	one := func(name, about string, records, valueBytes, senders int, peers []string) Workload {
		spec := trial.Spec{Kind: trial.Produce, Data: plain(z.scaled(records), 12), Members: 1, Concurrency: senders, Sync: senders > 1, Window: z.Window}
		spec.Keys, spec.ValueBytes, spec.JSON = 10_240, valueBytes, name == "produce-json"
		w := Workload{
			Name: name, Group: "produce", About: about + " All acks, no compression.", Columns: costColumns,
			Entrants: slices.Concat(enter(spec, "keyweir"), enter(spec, peers...)), Targets: []Target{faster(0.9, "bare")},
		}
		if !spec.Sync && valueBytes == 100 {
			w.Entrants, w.Targets = append(w.Entrants, floor(spec)...), []Target{faster(0.85, "bare")}
		}
		if len(peers) > 1 {
			w.Targets = append(w.Targets, faster(1, "sarama"), faster(1, "kafka-go"))
			w.Absent = "watermill publishes through sarama. kafka-go has no idempotent writes, so it does less than the others."
		}
		return w
	}
	return []Workload{
		one("produce-async", "Asynchronous sends from one goroutine.", 600_000, 100, 1, peers),
		one("produce-async-10k", "Asynchronous sends from one goroutine.", 25_000, 10_000, 1, peers),
		one("produce-sync", "Synchronous sends from 64 goroutines.", 50_000, 100, 64, peers),
		one("produce-sync-10k", "Synchronous sends from 64 goroutines.", 15_000, 10_000, 64, peers),
		one("produce-json", "Asynchronous sends of JSON from one goroutine.", 400_000, 100, 1, peers[:1]),
	}
}
