package keying

import (
	"cmp"
	"fmt"
	"slices"
)

const maxAnalyzedPartitions = 100_000

// AnalyzerConfig describes the topic to analyze, and what to predict.
type AnalyzerConfig struct {
	// Partitions is the topic's partition count, at most 100,000. Required.
	Partitions int
	// PredictPartitions is the partition count that predictions assume.
	// Default: Partitions.
	PredictPartitions int
	// Partitioner is the partitioner that predictions assume. Default: Java.
	Partitioner Partitioner
	// Fields names up to 64 JSON fields to try as the key, as paths like
	// "upload.id". Letter case matters, and paths do not enter arrays. Default: none.
	Fields []string
	// DiscoverFields also tries the string and number fields that the values turn
	// out to have: up to 4 objects deep, with paths of up to 256 bytes, until there
	// are 64 candidates. Default: false.
	DiscoverFields bool
}

// Analyzer finds out how a sample of one topic's records is spread, why, and
// what would spread it better. Its memory depends on its configuration, and not on
// the sample. It is not safe for concurrent use.
type Analyzer struct {
	cfg              AnalyzerConfig
	records, keyless int64
	loads, bytes     []int64
	predicted        []int64
	hot              hotKeys
	placements       placements
	fields           *fields
}

// Report is what an [Analyzer] has found.
type Report struct {
	// Records is the size of the sample, and Keyless how many of them have a nil key.
	Records, Keyless int64
	// Loads and Bytes hold, for each partition, its records and the size of their
	// keys and values.
	Loads, Bytes []int64
	// Skew is the [Skew] of Loads.
	Skew float64
	// HotKeys holds up to 20 keys, the most frequent first.
	HotKeys []HotKey
	// Writers says which partitioners placed the records.
	Writers Writers
	// SameKey predicts the load with today's keys, under the configured partitioner
	// and PredictPartitions. It takes records without a key to be spread evenly.
	SameKey Prediction
	// Candidates holds a prediction for each field. Fields found in at least 90% of
	// the JSON values come first, and within that, the lowest skew. An even spread
	// does not make a field the right key: it must also name what has to stay in order.
	Candidates []Candidate
	// JSONValues counts the values that were searched for fields: JSON objects of up
	// to 1 MiB, with or without a schema registry's five-byte prefix.
	JSONValues int64
	// FieldsLimited is set if discovery passed over fields because of its limits.
	FieldsLimited bool
}

// Prediction is how the sample would have been spread.
type Prediction struct {
	// Loads holds the records of each partition.
	Loads []int64
	// Skew is the [Skew] of Loads.
	Skew float64
}

func predict(loads []int64) Prediction {
	return Prediction{Loads: slices.Clone(loads), Skew: Skew(loads)}
}

// NewAnalyzer returns an Analyzer with an empty sample.
func NewAnalyzer(cfg AnalyzerConfig) (*Analyzer, error) {
	cfg.PredictPartitions = cmp.Or(cfg.PredictPartitions, cfg.Partitions)
	switch {
	case cfg.Partitions < 1 || cfg.Partitions > maxAnalyzedPartitions:
		return nil, fmt.Errorf("keying: AnalyzerConfig.Partitions is %d: want 1 to %d", cfg.Partitions, maxAnalyzedPartitions)
	case cfg.PredictPartitions < 1 || cfg.PredictPartitions > maxAnalyzedPartitions:
		return nil, fmt.Errorf("keying: AnalyzerConfig.PredictPartitions is %d: want 1 to %d", cfg.PredictPartitions, maxAnalyzedPartitions)
	case cfg.Partitioner >= partitionerCount:
		return nil, fmt.Errorf("keying: AnalyzerConfig.Partitioner is %v: want Java, Librdkafka or Sarama", cfg.Partitioner)
	}
	fields, err := newFields(cfg)
	if err != nil {
		return nil, err
	}
	return &Analyzer{
		cfg:       cfg,
		loads:     make([]int64, cfg.Partitions),
		bytes:     make([]int64, cfg.Partitions),
		predicted: make([]int64, cfg.PredictPartitions),
		hot:       newHotKeys(),
		fields:    fields,
	}, nil
}

// Add puts one record in the sample. It neither keeps nor changes key and value.
// It fails, and adds nothing, if the topic has no such partition.
func (a *Analyzer) Add(partition int, key, value []byte) error {
	if partition < 0 || partition >= len(a.loads) {
		return fmt.Errorf("keying: a record is from partition %d, but AnalyzerConfig.Partitions is %d", partition, len(a.loads))
	}
	a.records++
	a.loads[partition]++
	a.bytes[partition] += int64(len(key) + len(value))
	a.fields.add(value)
	if key == nil {
		a.predicted[a.keyless%int64(len(a.predicted))]++
		a.keyless++
		return nil
	}
	a.hot.add(key, partition)
	a.predicted[a.cfg.Partitioner.Partition(key, len(a.predicted))]++
	if len(key) > 0 { // Some clients hash an empty key, and others scatter it.
		a.placements.add(key, partition, len(a.loads))
	}
	return nil
}

// Report describes the sample so far. Later calls to Add do not change it.
func (a *Analyzer) Report() Report {
	return Report{
		Records:       a.records,
		Keyless:       a.keyless,
		Loads:         slices.Clone(a.loads),
		Bytes:         slices.Clone(a.bytes),
		Skew:          Skew(a.loads),
		HotKeys:       a.hot.top(a.records),
		Writers:       a.placements.writers(),
		SameKey:       predict(a.predicted),
		Candidates:    a.fields.candidates(),
		JSONValues:    a.fields.values,
		FieldsLimited: a.fields.limited,
	}
}
