package inspect

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/keying"
)

const (
	// A partition's sample comes in up to maxSlices slices, so that one burst
	// does not pass for the whole window. Each slice costs a fetch.
	maxSlices, minSlice = 64, 500
)

// KeysQuery says what to sample and what to predict.
type KeysQuery struct {
	Topic string
	// Since starts the window. If it is zero, the window is the last hour, day,
	// week or all time: the first of them that holds enough traffic.
	Since time.Time
	// Sample is about the most records to read.
	Sample int64
	// Fields are the JSON fields to try as the key. Without any, they are discovered.
	Fields []string
	// Partitions is the count that predictions assume, or 0 for the topic's.
	Partitions int
	// Partitioner is the one that predictions assume, or nil for the writers'.
	Partitioner *keying.Partitioner
}

// KeysReport is the analysis of a sample.
type KeysReport struct {
	keying.Report
	// Since is where the window starts, or zero if it is the whole topic.
	Since time.Time
	// OddTimestamps is set if the window is the whole topic because the records'
	// timestamps could not place it.
	OddTimestamps bool
	// Offsets is the size of the window, and Sampled how much of it was read.
	// Records is lower than Sampled where offsets hold no record.
	Offsets, Sampled int64
	// Partitioner is the one that the predictions assume.
	Partitioner keying.Partitioner
}

// Keys samples a topic. It reads the same fraction of the same stretch of time
// from every partition, so that loads in the sample compare as traffic does.
func (c *Conn) Keys(ctx context.Context, q KeysQuery) (*KeysReport, error) {
	log, err := c.openLog(ctx, q.Topic)
	if err != nil {
		return nil, err
	}
	report := &KeysReport{}
	if q.Partitioner != nil {
		report.Partitioner = *q.Partitioner
	} else {
		recent, err := c.recentPlacements(ctx, log)
		if err != nil {
			return nil, err
		}
		report.Partitioner, _ = explainPlacements(recent, len(log.spans))
	}
	analyzer, err := keying.NewAnalyzer(keying.AnalyzerConfig{
		Partitions: len(log.spans), PredictPartitions: q.Partitions, Partitioner: report.Partitioner,
		Fields: q.Fields, DiscoverFields: len(q.Fields) == 0,
	})
	if err != nil {
		return nil, err
	}
	window, since, err := c.window(ctx, log, q.Since)
	if errors.Is(err, errOddTimestamp) {
		window, since, err = log.spans, time.Time{}, nil
		report.OddTimestamps = true
	}
	if err != nil {
		return nil, err
	}
	report.Since, report.Offsets = since, totalSize(window)
	fraction := min(1, float64(q.Sample)/float64(max(report.Offsets, 1)))

	var mu sync.Mutex // guards analyzer and seen
	var seen int64
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for p, whole := range window {
		for _, s := range slice(whole, fraction) {
			report.Sampled += s.size()
			reads.Go(func() error {
				err := c.read(ctx, log, int32(p), s, func(r *kgo.Record) error {
					mu.Lock()
					defer mu.Unlock()
					if seen++; seen%1024 == 0 {
						c.Progress("sampling", seen, min(q.Sample, report.Offsets))
					}
					return analyzer.Add(p, r.Key, r.Value)
				})
				if errors.Is(err, kerr.OffsetOutOfRange) {
					return nil // Retention took the slice, which shows as offsets without records.
				}
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	report.Report = analyzer.Report()
	return report, nil
}

// slice picks evenly spaced parts of s that add up to a fraction of it.
func slice(s span, fraction float64) []span {
	quota := int64(math.Round(float64(s.size()) * fraction))
	if quota >= s.size() {
		return []span{s}
	}
	n := min(max(quota/minSlice, 1), maxSlices)
	parts := make([]span, n)
	for i := range n {
		// Each part is preceded by its share of what is passed over.
		from := s.from + quota*i/n + (s.size()-quota)*(2*i+1)/(2*n)
		parts[i] = span{from, from + quota*(i+1)/n - quota*i/n}
	}
	return parts
}
