package faults

import (
	"math/rand/v2"
	"slices"
	"time"
)

// Mode is a kind of group.
type Mode string

// The modes.
const (
	Eager       Mode = "eager"
	Cooperative Mode = "cooperative"
	KIP848      Mode = "kip848"
	Share       Mode = "share"
)

// Flavour is a kind of handler.
type Flavour string

// The flavours.
const (
	Plain   Flavour = "plain"   // uneven latency
	Parked  Flavour = "parked"  // a stuck key, a hot key and a small buffer
	Batches Flavour = "batches" // with failures of single records and of whole batches
	Failing Flavour = "failing" // retries, outages and dead letters
)

// Modes and Flavours list them all.
var (
	Modes    = []Mode{Eager, Cooperative, KIP848, Share}
	Flavours = []Flavour{Plain, Parked, Batches, Failing}
)

// Scenario is what one group runs.
type Scenario struct {
	Mode    Mode
	Flavour Flavour
}

// String returns "mode-flavour", which also names the group and its topic.
func (s Scenario) String() string { return string(s.Mode) + "-" + string(s.Flavour) }

// Scenarios returns every pairing. Of all modes and flavours, each four in a row
// have every mode and every flavour.
func Scenarios(modes []Mode, flavours []Flavour) (all []Scenario) {
	for shift := range flavours {
		for i, mode := range modes {
			all = append(all, Scenario{mode, flavours[(i+shift)%len(flavours)]})
		}
	}
	return all
}

// step is a fault to come.
type step struct {
	kind   Kind
	victim int     // modulo the number of members
	jitter float64 // from 0 to 1, for the fault's timing
}

// schedule deals n steps from shuffled decks that hold every kind of fault but
// the brokers', so that a short run leaves none out.
func schedule(random *rand.Rand, n int) []step {
	var steps []step
	for len(steps) < n {
		deck := slices.Concat(cleanKinds, memberKinds, []Kind{RollingRestart})
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, kind := range deck {
			steps = append(steps, step{kind, random.IntN(1 << 16), random.Float64()})
		}
	}
	return steps[:n]
}

// About how long faults take, to spread the load over them.
const (
	usualStep       = 6500 * time.Millisecond
	usualBrokerKill = 20 * time.Second
)
