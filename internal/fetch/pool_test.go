package fetch

import "testing"

func TestPooledSlicesFitTheirClassAndWasteAQuarterAtMost(t *testing.T) {
	capacities := map[int]int{}
	for n := 1; n < 100_000; n++ {
		class, capacity := sizeClass(n)
		again, _ := sizeClass(capacity)
		if known, ok := capacities[class]; capacity < n || capacity > n+n/4 || again != class || ok && known != capacity {
			t.Fatalf("%d records get class %d and room for %d, which goes back to class %d", n, class, capacity, again)
		}
		capacities[class] = capacity
	}
}
