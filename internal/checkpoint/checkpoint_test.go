package checkpoint_test

import (
	"math/rand/v2"
	"testing"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// sample is a checkpoint with the plain facts that it was built from.
type sample struct {
	*checkpoint.Checkpoint
	base, horizon int64
	hashes        []uint64 // of the record at each offset from base on
	unfinished    []bool   // likewise
}

func newSample(rng *rand.Rand) sample {
	n := 1 + rng.IntN(1<<rng.IntN(13))
	s := sample{base: rng.Int64N(1 << rng.IntN(60)), hashes: make([]uint64, n+5), unfinished: make([]bool, n+5)}
	s.horizon = s.base + int64(n)
	s.Checkpoint = &checkpoint.Checkpoint{Horizon: s.horizon, Epoch: rng.Int32N(1<<rng.IntN(31)) - 1}
	keys := make([]uint64, 1+rng.IntN(n))
	for i := range keys {
		keys[i] = rng.Uint64() >> 16
	}
	byOffset, byKey := rng.Float64()*rng.Float64(), rng.Float64()*rng.Float64()
	held := map[uint64]bool{}
	var holds []func()
	for i := range s.hashes {
		offset, hash := s.base+int64(i), keys[rng.IntN(len(keys))]
		alone := rng.Float64() < byOffset
		if alone {
			holds = append(holds, func() { s.HoldOffset(offset) })
		}
		if rng.Float64() < byKey {
			held[hash] = true
			holds = append(holds, func() { s.HoldKey(hash, offset) })
		}
		s.hashes[i], s.unfinished[i] = hash, alone || held[hash] || offset >= s.horizon
	}
	rng.Shuffle(len(holds), func(i, j int) { holds[i], holds[j] = holds[j], holds[i] })
	for _, hold := range holds {
		hold()
	}
	s.Normalize()
	return s
}

func eachSample(t *testing.T, test func(rng *rand.Rand, s sample)) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		if test(rng, newSample(rng)); t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

func TestDoneIsExactlyWhatWasNotHeld(t *testing.T) {
	eachSample(t, func(_ *rand.Rand, s sample) {
		lowest := int64(-1)
		for i, unfinished := range s.unfinished {
			offset := s.base + int64(i)
			if s.Done(offset, s.hashes[i]) == unfinished {
				t.Errorf("Done(%d) is %v", offset, unfinished)
				return
			}
			if unfinished && lowest < 0 {
				lowest = offset
			}
		}
		if s.Offset() != lowest {
			t.Errorf("Offset is %d, want %d", s.Offset(), lowest)
		}
	})
}

func TestInheritKeepsWhatIsUnfinishedFromAnOffsetOn(t *testing.T) {
	eachSample(t, func(rng *rand.Rand, s sample) {
		from := s.base + rng.Int64N(s.horizon-s.base+1)
		heir := &checkpoint.Checkpoint{Horizon: max(s.Horizon, from)}
		heir.Inherit(s.Checkpoint, from)
		heir.Normalize()
		for i, unfinished := range s.unfinished {
			offset := s.base + int64(i)
			if want := offset < from || !unfinished; heir.Done(offset, s.hashes[i]) != want {
				t.Errorf("inherited from %d, Done(%d) is not %v", from, offset, want)
				return
			}
		}
	})
}

func TestCollidingKeysKeepTheLowerOffset(t *testing.T) {
	a, b := checkpoint.Hash([]byte("324ae06c97d7")), checkpoint.Hash([]byte("2399fba4387e"))
	for _, firsts := range [][2]int64{{10, 20}, {20, 10}} {
		c := &checkpoint.Checkpoint{Horizon: 30}
		c.HoldKey(a, firsts[0])
		c.HoldKey(b, firsts[1])
		if len(c.Keys) != 1 || c.Done(10, a) || c.Done(10, b) || !c.Done(9, a) {
			t.Errorf("holding %v gave %v, want one entry at 10", firsts, c.Keys)
		}
	}
}
