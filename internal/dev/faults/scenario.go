package faults

import (
	"slices"
	"strings"
)

// Mode is a kind of group.
type Mode string

// The modes. Those that end in "once" set ExactlyOnce, and their handlers emit records.
const (
	Eager           Mode = "eager"
	Cooperative     Mode = "cooperative"
	KIP848          Mode = "kip848"
	Share           Mode = "share"
	EagerOnce            = Eager + onceSuffix
	CooperativeOnce      = Cooperative + onceSuffix
	KIP848Once           = KIP848 + onceSuffix

	onceSuffix = "-once"
)

func (m Mode) once() bool { return strings.HasSuffix(string(m), onceSuffix) }

func (m Mode) protocol() Mode { return Mode(strings.TrimSuffix(string(m), onceSuffix)) }

// Flavour is a kind of handler.
type Flavour string

// The flavours.
const (
	Plain   Flavour = "plain"   // uneven latency
	Parked  Flavour = "parked"  // a stuck key, a hot key and a small buffer
	Batches Flavour = "batches" // with failures of single records and of whole batches
	Failing Flavour = "failing" // retries, outages and dead letters
	Crowd   Flavour = "crowd"   // thousands of waiting keys, and long outages; only in consumer groups
	Long    Flavour = "long"    // calls that outlast the drain limit, long outages and many restarts; only in share groups
	Table   Flavour = "table"   // from Kafka to PostgreSQL to Kafka, with failures and dead letters; not with ExactlyOnce
)

// Modes and Flavours list them all.
var (
	Modes     = []Mode{Eager, Cooperative, KIP848, Share, EagerOnce, CooperativeOnce, KIP848Once}
	onceModes = Modes[4:]
	Flavours  = []Flavour{Plain, Parked, Batches, Failing, Crowd, Long, Table}
)

// longOutages reports whether outages last for many times the default MaxAttempts,
// which the flavour then keeps.
func (f Flavour) longOutages() bool { return f == Crowd || f == Long }

// Scenario is what one group runs.
type Scenario struct {
	Mode    Mode
	Flavour Flavour
}

// shortScenarios have every mode, and every flavour but Table.
var shortScenarios = []Scenario{
	{Eager, Plain}, {Cooperative, Crowd}, {KIP848, Parked}, {Share, Failing},
	{EagerOnce, Failing}, {CooperativeOnce, Batches}, {KIP848Once, Crowd}, {Share, Long},
}

// String returns "mode-flavour", which also names the group and its topic.
func (s Scenario) String() string { return string(s.Mode) + "-" + string(s.Flavour) }

func (s Scenario) lettersTopic() string { return s.String() + ".dlq" }

func (s Scenario) outputsTopic() string { return s.String() + ".out" }

// Scenarios returns every possible pairing, in an order that mixes the modes and
// the flavours of those that run together.
func Scenarios(modes []Mode, flavours []Flavour) (all []Scenario) {
	for shift := range flavours {
		for i, mode := range modes {
			flavour := flavours[(i+shift)%len(flavours)]
			if flavour == Table && mode.once() {
				continue
			}
			if mode == Share && flavour != Crowd || mode != Share && flavour != Long {
				all = append(all, Scenario{mode, flavour})
			}
		}
	}
	return all
}

// heavy reports whether the scenario takes several times the CPU of the others.
func (s Scenario) heavy() bool { return s.Flavour == Crowd || s.Flavour == Table }

// inWaves divides scenarios into those that run together. No wave has two heavy ones,
// which on a small machine would stall the brokers for longer than a session.
func inWaves(scenarios []Scenario, atOnce int) (waves [][]Scenario) {
	for _, s := range scenarios {
		i := slices.IndexFunc(waves, func(wave []Scenario) bool {
			return len(wave) < atOnce && (!s.heavy() || !slices.ContainsFunc(wave, Scenario.heavy))
		})
		if i < 0 {
			i, waves = len(waves), append(waves, nil)
		}
		waves[i] = append(waves[i], s)
	}
	return waves
}
