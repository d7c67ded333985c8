package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestScheduleFollowsItsSeedAndHasEveryKind(t *testing.T) {
	deal := func(seed uint64) []step { return schedule(rand.New(rand.NewPCG(seed, 0)), Scenario{Eager, Plain}, 14) }
	if !slices.Equal(deal(1), deal(1)) || slices.Equal(deal(1), deal(2)) {
		t.Error("the seed does not decide the schedule")
	}
	for _, kind := range slices.Concat(cleanKinds, memberKinds) {
		if !slices.ContainsFunc(deal(1), func(s step) bool { return s.kind == kind }) {
			t.Errorf("no %s", kind)
		}
	}
}

func TestShortestSchedulesKeepWhatTheirScenarioIsFor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	steps := schedule(random, Scenario{EagerOnce, Plain}, shortFaultsEach)
	for _, kind := range transactionKinds {
		if !slices.ContainsFunc(steps, func(s step) bool { return s.kind == kind }) {
			t.Errorf("no %s", kind)
		}
	}
	steps = schedule(random, Scenario{Share, Long}, 1)
	other := slices.ContainsFunc(steps, func(s step) bool { return s.kind != RollingRestart && s.kind != FullRestart })
	if other || len(steps)*usualMembers < leastRestarts {
		t.Errorf("too few restarts: %v", steps)
	}
}

func TestShortRunHasEveryModeAndFlavour(t *testing.T) {
	modes, flavours := map[Mode]bool{}, map[Flavour]bool{}
	for _, s := range shortScenarios {
		modes[s.Mode], flavours[s.Flavour] = true, true
		if !slices.Contains(Scenarios(Modes, Flavours), s) {
			t.Errorf("%v is no pairing", s)
		}
	}
	if len(modes) != len(Modes) || len(flavours) != len(Flavours)-1 || flavours[Table] {
		t.Errorf("only %v and %v", modes, flavours)
	}
}

func TestEveryScenarioRunsOnceAndNoTwoHeavyOnesTogether(t *testing.T) {
	all := Scenarios(Modes, Flavours)
	waves := inWaves(all, atOnce)
	if dealt := slices.Concat(waves...); len(dealt) != len(all) || slices.ContainsFunc(all, func(s Scenario) bool { return !slices.Contains(dealt, s) }) {
		t.Errorf("the waves are %v", waves)
	}
	for _, wave := range waves {
		if first := slices.IndexFunc(wave, Scenario.heavy); len(wave) > atOnce || slices.ContainsFunc(wave[first+1:], Scenario.heavy) {
			t.Errorf("a wave is %v", wave)
		}
	}
	t.Log(waves)
}
