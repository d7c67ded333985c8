package producer

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPendingListMatchesAPlainSlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var (
		list    pendingList
		model   []*Delivery // by serial number, and nil once removed
		counted int
	)
	live := func(part []*Delivery) []*Delivery {
		return slices.DeleteFunc(slices.Clone(part), func(d *Delivery) bool { return d == nil })
	}
	for range 3000 {
		switch n := random.IntN(len(model) + 1); random.IntN(4) {
		case 0:
			for range random.IntN(pageSize) {
				model = append(model, &Delivery{keyHash: uint64(len(model))})
				list.add(model[len(model)-1])
			}
		case 1:
			for d := range list.before(uint64(n)) {
				if random.IntN(3) == 0 {
					list.remove(d)
					model[d.keyHash] = nil
				}
			}
		case 2:
			if !slices.Equal(slices.Collect(list.before(uint64(n))), live(model[:n])) {
				t.Fatalf("the list differs among its first %d", n)
			}
		default:
			got := slices.SortedFunc(list.uncounted, func(a, b *Delivery) int { return int(a.keyHash) - int(b.keyHash) })
			if !slices.Equal(got, live(model[counted:])) {
				t.Fatalf("the uncounted ones differ after %d", counted)
			}
			counted = len(model)
		}
	}
	for d := range list.before(list.added) {
		list.remove(d)
	}
	if list.first != list.last {
		t.Error("empty pages are still in the list")
	}
}

func TestPositionsCompareAcrossTheirWrap(t *testing.T) {
	p := partitionState{answered: math.MaxUint32}
	if before, at, after := p.ahead(math.MaxUint32-1), p.ahead(math.MaxUint32), p.ahead(1); before != -1 || at != 0 || after != 2 {
		t.Errorf("got %d, %d and %d, want -1, 0 and 2", before, at, after)
	}
}
