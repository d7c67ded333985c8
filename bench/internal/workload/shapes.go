package workload

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// flat is how much a cost for each record may grow at ten times the size.
const flat = 1.25

// tenfold compares keyweir with itself on a tenth of the records.
func tenfold(name, about string, spec trial.Spec, shrink func(*trial.Spec)) Workload {
	spec.FromStart = true
	tenth := func(metric trial.Metric) Measure { return Figure("keyweir/tenth", metric) }
	return Workload{
		Name: name, Group: "shapes", About: about, Columns: append(slices.Clone(costColumns), trial.Heap),
		Entrants: slices.Concat(enter(spec, "keyweir"), enter(with(spec, shrink), "keyweir/tenth"), enter(spec, "bare")),
		Targets: []Target{
			atMost(flat, "time a record ÷ that at a tenth", Ratio(tenth(trial.Rate), own(trial.Rate))),
			atMost(flat, "CPU a record ÷ that at a tenth", Ratio(own(trial.CPU), tenth(trial.CPU))),
			atMost(flat, "bytes allocated a record ÷ those at a tenth", Ratio(own(trial.AllocBytes), tenth(trial.AllocBytes))),
		},
	}
}

func growth(z Size) Workload {
	return tenfold("size-10x", "The cheap workload against a tenth of it.", cheapSpec(z), func(s *trial.Spec) { s.Records /= 10 })
}

// shapes varies the cheap workload one way at a time. Most have no target:
// the ratio to the bare loop shows where keyweir's cost changes.
func shapes(z Size) []Workload {
	base := with(cheapSpec(z), func(s *trial.Spec) { s.Records, s.FromStart = z.scaled(1_000_000), true })
	one := func(name, about string, change func(*trial.Spec), targets ...Target) Workload {
		spec, peer := with(base, change), "bare"
		if spec.Protocol == trial.Share {
			peer = "poll-and-wait"
		}
		entrants := enter(spec, "keyweir", peer)
		if spec.Batch > 0 && !spec.Purchases {
			entrants = append(entrants, floor(spec)...)
		}
		return Workload{
			Name: name, Group: "shapes", About: "As cheap, " + about + ".", Columns: append(slices.Clone(costColumns), trial.Heap),
			Entrants: entrants, Targets: targets,
		}
	}
	asJSON := func(s *trial.Spec) { s.Purchases, s.ValueBytes, s.Records = true, 200, z.scaled(600_000) }
	shared := func(s *trial.Spec) {
		s.Protocol, s.Order, s.PollRecords, s.Concurrency = trial.Share, trial.Unordered, 2000, 2000
		s.Records, s.BatchBytes, s.Window = z.scaled(300_000), 16<<10, max(z.Window, time.Second)
		s.FromStart = false // joining takes a heartbeat or more, and fetches are small
	}
	list := []Workload{
		one("raw-batch", "in batches of 500", func(s *trial.Spec) { s.Batch, s.Records = 500, cheapSpec(z).Records }, faster(0.8, "bare")),
		one("unordered", "with no ordering", func(s *trial.Spec) { s.Order = trial.Unordered }),
		one("kip848", "in a KIP-848 group", func(s *trial.Spec) { s.Protocol, s.FromStart = trial.KIP848, false }),
		one("by-partition", "ordered by partition", func(s *trial.Spec) { s.Order, s.PartitionChains = trial.ByPartition, true }),
		one("json", "with JSON values of 200 bytes", asJSON, faster(2, "bare")),
		one("json-batch", "with JSON values in batches of 500", func(s *trial.Spec) { asJSON(s); s.Batch = 500 }),
		one("share", "in a share group that takes 2,000 at once", shared, faster(0.8, "poll-and-wait")),
		one("share-2000", "in such a share group on 2,000 partitions",
			func(s *trial.Spec) { shared(s); s.Partitions = max(20, z.scaled(2000)) }, faster(0.8, "poll-and-wait")),
		one("partitions-1", "on one partition", func(s *trial.Spec) { s.Partitions = 1 }),
		one("partitions-1000", "on 1,000 partitions", func(s *trial.Spec) { s.Partitions = 1000 }),
		one("keys-1", "with one key", func(s *trial.Spec) { s.Keys = 1 }),
		one("values-1mb", "with 1 MB values", func(s *trial.Spec) { megabytes(s, max(24, z.scaled(700))) }),
		one("headers-20", "with 20 headers", func(s *trial.Spec) { s.Headers, s.Records = 20, z.scaled(300_000) }),
	}
	for _, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		list = append(list, one(codec, "compressed with "+codec, func(s *trial.Spec) { s.Codec = codec }))
	}
	distinct := with(base, func(s *trial.Spec) {
		s.Records, s.Keys, s.Spread, s.ValueBytes = z.scaled(10_000_000), z.scaled(10_000_000), trial.Distinct, 32
	})
	return append(list, tenfold("keys-10m", "As cheap, with small values and a new key for each record, against a tenth of it.",
		distinct, func(s *trial.Spec) { s.Records, s.Keys = s.Records/10, s.Keys/10 }))
}

func megabytes(s *trial.Spec, records int) {
	s.Records, s.ValueBytes, s.BatchBytes = records, 1_000_000, 1_040_000
}

// memory puts a slow handler behind a backlog of ten times the buffer.
func memory(z Size) []Workload {
	buffer := max(1<<20, z.scaled(defaultBuffer))
	one := func(name, about string, valueBytes int, change func(*trial.Spec)) Workload {
		spec := with(steadySpec(z), func(s *trial.Spec) {
			s.Data = plain(10*buffer/valueBytes, 12)
			s.ValueBytes, s.BufferBytes, s.Concurrency, s.Delay = valueBytes, buffer, 16, 5*time.Millisecond
			s.Window = z.Window / 2
			change(s)
			s.Records = max(s.Records, z.backlog(int(time.Duration(s.Concurrency)*time.Second/s.Delay)))
		})
		return Workload{
			Name: name, Group: "memory", About: "A slow handler behind ten times the buffer" + about + ".",
			Columns: []trial.Metric{trial.Heap, trial.Rate}, Entrants: enter(spec, "keyweir", "bare"),
			Targets: []Target{heapWithin(buffer, own(trial.Heap))},
		}
	}
	return []Workload{
		one("memory-backlog", "", 1000, func(*trial.Spec) {}),
		one("memory-1mb", ", in 1 MB records", 1_000_000, func(s *trial.Spec) { megabytes(s, s.Records); s.Delay = 250 * time.Millisecond }),
		one("memory-compressed", ", compressed 100:1 or more", 10_000, func(s *trial.Spec) { s.Codec, s.Blank, s.BatchBytes = "zstd", true, 1_000_000 }),
		one("memory-partitions", ", on 1,000 partitions", 1000, func(s *trial.Spec) { s.Partitions = 1000 }),
	}
}
