package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestScheduleFollowsItsSeedAndHasEveryKind(t *testing.T) {
	deal := func(seed uint64) []step { return schedule(rand.New(rand.NewPCG(seed, 0)), 14) }
	if !slices.Equal(deal(1), deal(1)) || slices.Equal(deal(1), deal(2)) {
		t.Error("the seed does not decide the schedule")
	}
	for _, kind := range slices.Concat(cleanKinds, memberKinds) {
		if !slices.ContainsFunc(deal(1), func(s step) bool { return s.kind == kind }) {
			t.Errorf("no %s", kind)
		}
	}
}

func TestEachFourScenariosHaveEveryModeAndFlavour(t *testing.T) {
	pairings := map[Scenario]bool{}
	for four := range slices.Chunk(Scenarios(Modes, Flavours), 4) {
		modes, flavours := map[Mode]bool{}, map[Flavour]bool{}
		for _, s := range four {
			pairings[s], modes[s.Mode], flavours[s.Flavour] = true, true, true
		}
		if len(modes) != len(Modes) || len(flavours) != len(Flavours) {
			t.Errorf("%v leaves one out", four)
		}
	}
	if len(pairings) != len(Modes)*len(Flavours) {
		t.Errorf("%d pairings", len(pairings))
	}
}
