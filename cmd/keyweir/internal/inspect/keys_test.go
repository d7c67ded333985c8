package inspect

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestSlicesAreApartAndAddUpToTheFraction(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		from := random.Int64N(1000)
		whole, fraction := span{from, from + random.Int64N(1<<random.IntN(40))}, random.Float64()
		parts := slice(whole, fraction)
		for _, part := range parts {
			if part.from < from || part.to > whole.to {
				t.Fatalf("slice(%v, %v) = %v", whole, fraction, parts)
			}
			from = part.to
		}
		if math.Abs(float64(totalSize(parts))-float64(whole.size())*fraction) > 0.5 {
			t.Fatalf("slice(%v, %v) covers %d offsets", whole, fraction, totalSize(parts))
		}
	}
}
