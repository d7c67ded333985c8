package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/keyweir/keyweir/bench/internal/contestant"
	"github.com/keyweir/keyweir/bench/internal/referee"
	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/bench/internal/workload"
)

// step is a workload with the entrants that will run.
type step struct {
	workload.Workload
	turns   []turn
	skipped map[string]string // by label: why a selected entrant cannot run
}

type turn struct {
	workload.Entrant
	contestant string
	rounds     int
}

// names is a list from a flag, in lower case.
type names []string

func splitNames(list string) names {
	return strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (n names) hasAny(aliases []string) bool {
	return slices.ContainsFunc(aliases, func(alias string) bool { return slices.Contains(n, alias) })
}

func (n names) check(flag string, known ...[]string) error {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(known...))))
	for _, name := range n {
		if !slices.Contains(all, name) {
			return fmt.Errorf("unknown name %q in %s: want one of %s", name, flag, strings.Join(all, ", "))
		}
	}
	return nil
}

// aliases returns the names that select an entrant.
func aliases(label string) []string {
	all := append(strings.Split(label, "/"), label)
	if referee.OnJVM(all[0]) {
		all = append(all, "jvm")
	}
	return all
}

func plan(o options) (steps []step, err error) {
	workloads, contestants, skip := splitNames(o.workloads), splitNames(o.contestants), splitNames(o.skip)
	var knownWorkloads, knownEntrants []string
	tried := map[string]bool{}
	for _, w := range workload.All(o.size) {
		own := []string{w.Name, w.Group}
		knownWorkloads = append(knownWorkloads, own...)
		wanted := (len(workloads) == 0 || workloads.hasAny(own)) && !skip.hasAny(own)
		s := step{Workload: w, skipped: map[string]string{}}
		for _, e := range w.Entrants {
			own, name := aliases(e.Label), workload.Contestant(e.Label)
			knownEntrants = append(knownEntrants, own...)
			// A quick run tries keyweir everywhere, and each harness of a peer once.
			harness := fmt.Sprint(name, e.Spec.Kind == trial.Produce, e.Spec.Sync, e.Spec.Floor, e.Spec.Telemetry, e.Spec.Protocol, e.Spec.Once)
			switch {
			case !wanted, len(contestants) > 0 && !contestants.hasAny(own), skip.hasAny(own):
			case o.quick && name != "keyweir" && tried[harness]:
			case referee.OnJVM(name) && o.broker == referee.Fake:
				s.skipped[e.Label] = "runs on real Kafka only"
			case !referee.OnJVM(name) && !contestant.Built(name):
				s.skipped[e.Label] = "needs a build with cgo"
			default:
				s.turns, tried[harness] = append(s.turns, turn{e, name, o.roundsOf(w, e)}), true
			}
		}
		if len(s.turns) > 0 {
			steps = append(steps, s)
		}
	}
	err = errors.Join(workloads.check("-workloads", knownWorkloads), contestants.check("-contestants", knownEntrants),
		skip.check("-skip", knownWorkloads, knownEntrants))
	if err == nil && len(steps) == 0 {
		err = errors.New("nothing to run: see -list, and note that the JVM's peers need -broker real")
	}
	return steps, err
}

func (o options) roundsOf(w workload.Workload, e workload.Entrant) int {
	rounds := o.rounds
	if w.Long {
		rounds = o.longRounds
	}
	name := workload.Contestant(e.Label)
	isLimit := name == "ideal" || (name == "bare" || name == "transact-session") && e.Spec.Delay == 0
	if name == "keyweir" || isLimit {
		return rounds
	}
	return min(rounds, cmp.Or(o.peerRounds, rounds))
}

// moving guesses how long two cores take to write, or to read, a topic's content.
func moving(d trial.Data) time.Duration {
	return time.Duration(d.Records) * time.Duration(600+d.ValueBytes+100*d.Headers)
}

func (t turn) estimate() time.Duration {
	s := t.Spec
	took := 100 * time.Millisecond
	switch s.Kind {
	case trial.Drain, trial.Waiting:
		took += min(2*moving(s.Data), cmp.Or(s.Window, moving(s.Data)))
	case trial.Produce:
		took += min(s.Window, 4*moving(s.Data)) + moving(s.Data)
	case trial.Handover:
		// Each replacement waits for a heartbeat or two, 3 s apart by default.
		beat := cmp.Or(s.Heartbeat, 3*time.Second)
		if t.contestant == "keyweir" {
			beat = 500 * time.Millisecond
		}
		took += s.Warmup + s.Window + time.Duration(s.Members+1)*(3*beat/2+500*time.Millisecond)
	default:
		took += s.Warmup + s.Window + 2*s.Rest + s.Idle + s.SlowDelay
		if s.Members > 1 {
			took += time.Second
		}
	}
	return took * time.Duration(t.rounds)
}

// estimate guesses how long the steps take, with loading and warming up.
func estimate(steps []step) (total time.Duration) {
	once := map[any]time.Duration{}
	for _, s := range steps {
		for _, t := range s.turns {
			total += t.estimate()
			if !t.Spec.OnTimetable() && t.Spec.Kind != trial.Produce {
				once[t.Spec.Data] = 2 * moving(t.Spec.Data)
			}
			if referee.OnJVM(t.contestant) {
				once[t.contestant] = 2 * referee.JVMWarmup
			}
		}
	}
	for took := range maps.Values(once) {
		total += took
	}
	return total.Round(time.Second)
}

func list(steps []step, stdout io.Writer) {
	table := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORKLOAD\tGROUP\tTAKES\tENTRANTS")
	for _, s := range steps {
		var labels []string
		for _, t := range s.turns {
			labels = append(labels, t.Label)
		}
		fmt.Fprintf(table, "%s\t%s\t%v\t%s\n", s.Name, s.Group, estimate([]step{s}), strings.Join(labels, " "))
	}
	fmt.Fprintf(table, "all of these\t\t%v\t\n", estimate(steps))
	_ = table.Flush() // nowhere to report a broken stdout
}
