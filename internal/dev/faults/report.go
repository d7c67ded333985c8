package faults

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Result is how one scenario went.
type Result struct {
	Scenario  Scenario
	Records   int
	Faults    []Fault
	Stalls    []Stall
	Restarts  int // of members, in clean restarts
	InOutages int // faults that overlapped an outage of the handler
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
	r.writeOutputs(&out)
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
		if len(result.Violations) > 0 && len(result.Stalls) > 0 {
			fmt.Fprintf(&out, "\nUnscheduled, the brokers were slow to acknowledge the harness's sends to %v:", result.Scenario)
			for _, s := range result.Stalls {
				fmt.Fprintf(&out, " %s for %v;", clock(s.From), s.To.Sub(s.From).Round(100*time.Millisecond))
			}
			out.WriteString("\n")
		}
	}
	return out.String()
}

func (r Report) writeTotals(out *strings.Builder) {
	var records, faults, parked, overflows, outages, frozen int
	for _, result := range r.Results {
		records, frozen, outages = records+result.Records, frozen+result.FrozenCalls, outages+result.InOutages
		for _, f := range result.Faults {
			if !slices.Contains(brokerKinds, f.Kind) {
				faults++
			}
			if f.Parked {
				parked++
			}
			if f.Overflow {
				overflows++
			}
		}
	}
	fmt.Fprintf(out, "Seed %d, Kafka %s on three nodes: %d records and %d faults in %v.\n",
		r.Seed, r.Kafka, records, faults+r.BrokerKills, r.Took.Round(time.Second))
	fmt.Fprintf(out, "Broker kills: %d. Frozen calls that overlapped the next owner's: %d.\n", r.BrokerKills, frozen)
	fmt.Fprintf(out, "Faults that met a parked key: %d; a checkpoint in the group's own topic: %d; an outage: %d.\n", parked, overflows, outages)
	for _, result := range r.Results {
		if result.Scenario.Flavour == Long {
			fmt.Fprintf(out, "In %v, members were restarted %d times, and one record's calls were cut short %d times.\n",
				result.Scenario, result.Restarts, result.MostCancelled)
		}
	}
}

func (r Report) sorted() []Result {
	return slices.SortedFunc(slices.Values(r.Results), func(a, b Result) int {
		return cmp.Or(cmp.Compare(a.Scenario.Mode, b.Scenario.Mode), cmp.Compare(a.Scenario.Flavour, b.Scenario.Flavour))
	})
}

func (r Report) writeOutputs(out *strings.Builder) {
	var outputs int
	broken := map[Rule]int{}
	for _, result := range r.Results {
		outputs += result.Outputs
		for rule, cases := range result.Violations {
			broken[rule] += len(cases)
		}
	}
	if outputs > 0 {
		fmt.Fprintf(out, "\nExactly once: %d outputs and rows read, %d missing, %d duplicated, %d from calls that did not succeed.\n",
			outputs, broken[Missing], broken[Duplicate], broken[FailedOutput])
	}
}

func (r Report) writeScenarios(out *strings.Builder) {
	out.WriteString("\n| Mode | Handler | Records | Lost | Out of order or overlapping | Clean partition moves | Repeats outside crashes " +
		"| Repeats in crashes | Dead letters (healthy) |\n")
	out.WriteString("|---|---|--:|--:|--:|--:|--:|--:|--:|\n")
	for _, result := range r.sorted() {
		var disorder, moves any = len(result.Violations[OutOfOrder]) + len(result.Violations[Overlap]), result.CleanMoves
		if result.Scenario.Mode == Share {
			disorder, moves = "n/a", "n/a"
		}
		repeats := 0
		for _, n := range result.Repeats {
			repeats += n
		}
		var outside, inCrashes any = result.OtherRepeats, repeats
		if result.Scenario.Flavour == Table { // which is judged by its effects, and not by its calls
			moves, outside, inCrashes = "n/a", "n/a", "n/a"
		}
		fmt.Fprintf(out, "| %s | %s | %d | %d | %v | %v | %v | %v | %d (%d) |\n", result.Scenario.Mode, result.Scenario.Flavour, result.Records,
			len(result.Violations[Lost]), disorder, moves, outside, inCrashes, result.Letters, result.HealthyLetters)
	}
}

func (r Report) writeRepeats(out *strings.Builder) {
	out.WriteString("\nRecords handled again after each crash, as the median and the most (and the number of crashes):\n\n")
	out.WriteString("| Fault | Consumer groups | With ExactlyOnce | Share groups |\n|---|--:|--:|--:|\n")
	for _, kind := range slices.Concat(memberKinds, transactionKinds, brokerKinds) {
		var plain, once, shared []int
		for _, result := range r.Results {
			for i, f := range result.Faults {
				switch mode := result.Scenario.Mode; {
				case f.Kind != kind, result.Scenario.Flavour == Table:
				case mode == Share:
					shared = append(shared, result.Repeats[i])
				case mode.once():
					once = append(once, result.Repeats[i])
				default:
					plain = append(plain, result.Repeats[i])
				}
			}
		}
		if len(plain)+len(once)+len(shared) > 0 {
			fmt.Fprintf(out, "| %s | %s | %s | %s |\n", kind, spread(plain), spread(once), spread(shared))
		}
	}
}

func spread(counts []int) string {
	if len(counts) == 0 {
		return ""
	}
	slices.Sort(counts)
	return fmt.Sprintf("%d, %d (%d)", counts[len(counts)/2], counts[len(counts)-1], len(counts))
}
