// Package report saves and merges results, and turns them into Markdown and a chart.
package report

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/bench/internal/workload"
)

// Result holds the rounds of one workload on one broker.
type Result struct {
	Broker   string
	Workload string
	Machine  string
	Size     workload.Size
	Specs    map[string]trial.Spec // the settings of each entrant that ran
	Rounds   []workload.Round
	Failures map[string]string `json:",omitempty"` // by entrant; a failed trial has no figures
	Skipped  map[string]string `json:",omitempty"` // why an entrant could not run
}

// Results are what a file holds.
type Results []Result

// Load reads a file that Save wrote.
func Load(path string) (results Results, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &results); err != nil {
		return nil, fmt.Errorf("%s does not hold saved results: %w", path, err)
	}
	return results, nil
}

// Save writes the results, replacing the file only once they are all written.
func (rs Results) Save(path string) error {
	data, err := json.MarshalIndent(rs, "", " ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", append(data, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (rs Results) index(like Result) int {
	return slices.IndexFunc(rs, func(r Result) bool { return r.Broker == like.Broker && r.Workload == like.Workload })
}

// Put adds a result, in place of any for the same workload and broker.
func (rs *Results) Put(result Result) {
	if i := rs.index(result); i >= 0 {
		(*rs)[i] = result
	} else {
		*rs = append(*rs, result)
	}
}

// Pool adds a result's rounds to any for the same workload and broker. Rounds
// stay whole, so a ratio never mixes two runs.
func (rs *Results) Pool(result Result) error {
	i := rs.index(result)
	if i < 0 {
		*rs = append(*rs, result)
		return nil
	}
	pooled := &(*rs)[i]
	if pooled.Size != result.Size || pooled.Machine != result.Machine {
		return fmt.Errorf("cannot merge %s on %s: it ran with %+v on %s, and with %+v on %s",
			result.Workload, result.Broker, pooled.Size, pooled.Machine, result.Size, result.Machine)
	}
	pooled.Rounds = append(pooled.Rounds, result.Rounds...)
	pooled.Specs = union(pooled.Specs, result.Specs)
	pooled.Failures = union(pooled.Failures, result.Failures)
	pooled.Skipped = union(pooled.Skipped, result.Skipped)
	return nil
}

func union[V any](a, b map[string]V) map[string]V {
	both := map[string]V{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

// section is a result with the workload that it belongs to.
type section struct {
	Result
	workload.Workload
}

// byBroker returns each broker's sections, in the order of the workloads.
func (rs Results) byBroker() (brokers []string, sections map[string][]section) {
	sections = map[string][]section{}
	for _, r := range rs {
		if !slices.Contains(brokers, r.Broker) {
			brokers = append(brokers, r.Broker)
		}
	}
	for i, w := range workload.All(workload.Smoke) {
		for _, r := range rs {
			if r.Workload == w.Name {
				sections[r.Broker] = append(sections[r.Broker], section{r, workload.All(r.Size)[i]})
			}
		}
	}
	return brokers, sections
}

// spread sums up a measure over the rounds that have it.
type spread struct {
	median, low, high float64
	rounds            int
}

func (r Result) spread(measure workload.Measure) spread {
	var values []float64
	for _, round := range r.Rounds {
		if value, ok := measure(round); ok {
			values = append(values, value)
		}
	}
	n := len(values)
	if n == 0 {
		return spread{}
	}
	slices.Sort(values)
	return spread{(values[(n-1)/2] + values[n/2]) / 2, values[0], values[n-1], n}
}
