package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Result is how one scenario went.
type Result struct {
	Scenario Scenario
	Records  int
	Faults   []Fault
	Stalls   []Stall
	Verdict
}

// Report is how a run went.
type Report struct {
	Seed        uint64
	Kafka       string
	Took        time.Duration
	BrokerKills int
	Results     []Result
}

// Passed reports whether no rule was broken.
func (r Report) Passed() bool {
	return !slices.ContainsFunc(r.Results, func(result Result) bool { return len(result.Violations) > 0 })
}

// String returns the report in Markdown.
func (r Report) String() string {
	var out strings.Builder
	r.writeTotals(&out)
	r.writeScenarios(&out)
	r.writeRepeats(&out)
	for _, result := range r.Results {
		for _, rule := range slices.Sorted(maps.Keys(result.Violations)) {
			cases := result.Violations[rule]
			fmt.Fprintf(&out, "\nVIOLATION in %v: %s (%d)\n", result.Scenario, rule, len(cases))
			// Cases from all through the list are likelier to have different causes.
			for i := 0; i < len(cases); i += 1 + len(cases)/8 {
				fmt.Fprintf(&out, "- %s\n", cases[i])
			}
		}
		for _, s := range result.Stalls {
			if len(result.Violations) > 0 {
				fmt.Fprintf(&out, "Unscheduled: the brokers were slow to acknowledge the harness's sends from %s to %s.\n", clock(s.From), clock(s.To))
			}
		}
	}
	return out.String()
}

func (r Report) writeTotals(out *strings.Builder) {
	records, faults, parked, frozen := 0, r.BrokerKills, 0, 0
	for _, result := range r.Results {
		records, frozen = records+result.Records, frozen+result.FrozenCalls
		for _, f := range result.Faults {
			if !slices.Contains(brokerKinds, f.Kind) {
				faults++
			}
			if f.Parked {
				parked++
			}
		}
	}
	fmt.Fprintf(out, "Seed %d, Kafka %s on three nodes: %d records and %d faults in %v.\n", r.Seed, r.Kafka, records, faults, r.Took.Round(time.Second))
	fmt.Fprintf(out, "Broker kills: %d. Faults that began with a key parked: %d. Frozen calls that overlapped the next owner's: %d.\n", r.BrokerKills, parked, frozen)
}

func (r Report) writeScenarios(out *strings.Builder) {
	out.WriteString("\n| Mode | Handler | Records | Lost | Out of order or overlapping | Clean partition moves | Repeats outside crashes | Repeats in crashes | Dead letters (healthy) |\n")
	out.WriteString("|---|---|--:|--:|--:|--:|--:|--:|--:|\n")
	results := slices.Clone(r.Results)
	slices.SortStableFunc(results, func(a, b Result) int {
		return strings.Compare(a.Scenario.String(), b.Scenario.String())
	})
	for _, result := range results {
		var disorder, moves any = len(result.Violations[OutOfOrder]) + len(result.Violations[Overlap]), result.CleanMoves
		if result.Scenario.Mode == Share {
			disorder, moves = "n/a", "n/a"
		}
		repeats := 0
		for _, n := range result.Repeats {
			repeats += n
		}
		fmt.Fprintf(out, "| %s | %s | %d | %d | %v | %v | %d | %d | %d (%d) |\n", result.Scenario.Mode, result.Scenario.Flavour, result.Records,
			len(result.Violations[Lost]), disorder, moves, result.OtherRepeats, repeats, result.Letters, result.HealthyLetters)
	}
}

func (r Report) writeRepeats(out *strings.Builder) {
	out.WriteString("\nRecords repeated by each crash, freeze, cut or broker kill:\n\n| Fault | Consumer groups | Share groups |\n|---|---|---|\n")
	for _, kind := range slices.Concat(memberKinds, brokerKinds) {
		repeats := map[bool][]int{}
		for _, result := range r.Results {
			for i, f := range result.Faults {
				if shared := result.Scenario.Mode == Share; f.Kind == kind {
					repeats[shared] = append(repeats[shared], result.Repeats[i])
				}
			}
		}
		if len(repeats) > 0 {
			fmt.Fprintf(out, "| %s | %s | %s |\n", kind, list(repeats[false]), list(repeats[true]))
		}
	}
}

func list(counts []int) string {
	slices.Sort(counts)
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(counts), "[]"), " ", ", ")
}
