package share

import "testing"

func TestFetchesGrowOnlyWhereRoundTripsAreTheLimit(t *testing.T) {
	for name, c := range map[string]struct{ capacity, brokers, partitions, want int }{
		"one call at a time":              {1, 3, 12, 1},
		"a small member":                  {32, 1, 12, 16},
		"a small member, several brokers": {32, 3, 12, 8},
		"a large member":                  {2000, 1, 12, 2000},
		"a large member, one partition":   {2000, 3, 1, 500},
		"a huge member":                   {100_000, 3, 60, 2000},
		"many partitions":                 {256, 2, 2000, 1000},
		"many partitions, a small member": {8, 2, 2000, 32},
	} {
		if got, _ := fetchSize(c.capacity, c.brokers, c.partitions, 64<<20); int(got) != c.want {
			t.Errorf("%s: a fetch asks for %d records, want %d", name, got, c.want)
		}
	}
}
