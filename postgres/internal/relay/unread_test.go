package relay

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestUnreadNeverLosesANumberThatWasNotRead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	u, read := allUnread(), map[int64]bool{}
	has := func(seq int64) bool {
		return slices.ContainsFunc(u, func(s span) bool { return s.first <= seq && seq <= s.last })
	}
	for range 100 {
		var rows []*row
		for seq := range int64(1000) {
			if has(seq) && random.IntN(10) == 0 {
				rows, read[seq] = append(rows, &row{rowID: rowID{seq: seq}}), true
			}
		}
		u = u.without(rows)
		if slices.ContainsFunc(rows, func(r *row) bool { return has(r.seq) }) {
			t.Fatal("a number that was read is still there")
		}
		if u = u.shortened(); len(u) > maxSpans {
			t.Fatalf("%d spans are left", len(u))
		}
		if from := random.Int64N(5000); from < 1000 {
			u = u.from(from)
			for seq := from; seq < 1000; seq++ {
				delete(read, seq)
			}
		}
		for seq := range int64(1001) {
			if !read[seq] && !has(seq) {
				t.Fatalf("%d is missing from %v", seq, u)
			}
		}
		for i := 1; i < len(u); i++ {
			if u[i-1].last >= u[i].first {
				t.Fatalf("spans overlap: %v", u)
			}
		}
	}
}
