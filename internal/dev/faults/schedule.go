package faults

import (
	"math/rand/v2"
	"slices"
	"time"
)

// step is a fault to come.
type step struct {
	kind   Kind
	victim int     // modulo the number of members
	jitter float64 // from 0 to 1, for the fault's timing
}

// leastRestarts is how many times members are restarted in the flavour Long.
const leastRestarts = 20

// schedule deals n steps from shuffled decks that hold every kind of fault but
// the brokers', so that a short run leaves few out.
func schedule(random *rand.Rand, s Scenario, n int) []step {
	shuffled := func(kinds ...[]Kind) []Kind {
		deck := slices.Concat(kinds...)
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		return deck
	}
	if s.Flavour == Long {
		n = max(n, divideUp(leastRestarts, usualMembers))
	}
	var steps []step
	for len(steps) < n {
		deck := shuffled(cleanKinds, memberKinds, []Kind{RollingRestart})
		switch {
		case s.Flavour == Long:
			deck = shuffled([]Kind{RollingRestart, FullRestart, FullRestart})
		case s.Flavour == Table:
			for i, kind := range shuffled(databaseKinds, databaseKinds) {
				deck = slices.Insert(deck, 3*i, kind)
			}
		case s.Mode.once():
			// These come early, so that the shortest run has them all.
			for i, kind := range shuffled(transactionKinds) {
				deck = slices.Insert(deck, 2*i, kind)
			}
		}
		for _, kind := range deck {
			steps = append(steps, step{kind, random.IntN(1 << 16), random.Float64()})
		}
	}
	return steps[:n]
}

const usualMembers = 3

// About how long faults take, to spread the load over them.
const (
	usualStep       = 6500 * time.Millisecond
	usualBrokerKill = 20 * time.Second
)

func divideUp(n, by int) int { return (n + by - 1) / by }
