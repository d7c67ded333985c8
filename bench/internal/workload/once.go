package workload

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

const noTransactions = "The other peers' harnesses have no transactions."

func exactlyOnce(z Size) []Workload { return []Workload{once(z), onceLatency(z), onceCheap(z)} }

// transactionalPeers enters the peers that commit outputs and offsets together.
func transactionalPeers(spec trial.Spec, streamThreads int) []Entrant {
	session := with(spec, func(s *trial.Spec) {
		if s.Delay > 0 {
			s.PollRecords = 10_000 // so that a wave's slowest call is a small part of it
		}
	})
	eager := with(spec, func(s *trial.Spec) { s.Eager = true })
	streams := with(spec, func(s *trial.Spec) { s.Concurrency, s.Heartbeat = streamThreads, 100*time.Millisecond })
	return slices.Concat(enter(session, "transact-session"), enter(spec, "parallel-consumer"),
		enter(eager, "parallel-consumer/eager"), enter(streams, "kafka-streams"))
}

// once has a longer window than tail, since outputs appear in steps of up to a second.
func once(z Size) Workload {
	z.Warmup, z.Window = 2*z.Warmup, 3*z.Window
	spec := with(tailSpec(z), func(s *trial.Spec) { s.Once = true })
	return Workload{
		Name: "once", Group: "exactly-once", Columns: rateColumns,
		About:    "As tail, with one output for each record, counted by a read-committed reader.",
		Entrants: slices.Concat(enter(spec, "keyweir"), ideal(tailSpec(z)), transactionalPeers(spec, spec.Partitions)),
		Targets:  []Target{faster(0.9, "ideal")},
		Absent:   noTransactions,
	}
}

func onceLatency(z Size) Workload {
	spec := with(liveSpec(1000, 2*z.Warmup, 3*z.Window), func(s *trial.Spec) {
		s.Concurrency, s.Delay, s.SlowDelay, s.Once = 256, 5*time.Millisecond, 250*time.Millisecond, true
	})
	return Workload{
		Name: "once-latency", Group: "exactly-once",
		About: "As once, at 1,000 records a second. Times to visible are from the end of a call, " +
			"and the others are from when the record was due to be sent, both until its output is read.",
		Columns:  []trial.Metric{trial.VisibleP99, trial.VisibleP50, trial.P99, trial.P50, trial.Unfinished},
		Entrants: slices.Concat(enter(spec, "keyweir"), transactionalPeers(spec, spec.Partitions)),
		Targets:  []Target{atMost(250, "p99 from a call's end to visible, ms", own(trial.VisibleP99))},
		Absent:   noTransactions,
	}
}

func onceCheap(z Size) Workload {
	spec := with(cheapSpec(z), func(s *trial.Spec) { s.Once = true })
	peers := with(spec, func(s *trial.Spec) { s.Window = max(3*z.Window, time.Second) })
	return Workload{
		Name: "once-cheap", Group: "exactly-once", Columns: costColumns,
		About:    "As cheap, with one output for each record, counted by a read-committed reader.",
		Entrants: slices.Concat(enter(spec, "keyweir"), transactionalPeers(peers, 2)),
		Targets: []Target{
			faster(2, "kafka-streams"), fasterThanAll(2, "parallel-consumer", "parallel-consumer", "parallel-consumer/eager"),
			faster(0.7, "transact-session"),
		},
		Absent: noTransactions,
	}
}
