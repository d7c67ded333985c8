package fetch_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/fetch"
)

// fetchRounds has each broker fill its fetch, with records of the given size and
// compression, and returns the limit that this leads to.
func fetchRounds(f *fetch.Size, rounds, brokers, recordBytes, ratio int) (total int32) {
	total = f.Next(brokers)
	for range rounds {
		for range brokers {
			plain := int(total) * ratio
			f.OnFetchBatchRead(kgo.BrokerMetadata{}, "t", 0, kgo.FetchBatchMetrics{CompressedBytes: int(total), UncompressedBytes: plain, NumRecords: plain / recordBytes})
		}
		total = f.Next(brokers)
	}
	return total
}

func TestFetchesSettleAtWhatFitsOnceDecoded(t *testing.T) {
	const budget = 8 << 20
	for _, brokers := range []int{1, 3} {
		for _, ratio := range []int{1, 10, 100} {
			total := fetchRounds(&fetch.Size{Budget: budget}, 20, brokers, 10_000, ratio)
			if decoded := int(total) * ratio * brokers; decoded > budget || decoded < budget*9/10 {
				t.Errorf("%d brokers at %d:1: a limit of %d decodes to %d bytes, want nearly %d", brokers, ratio, total, decoded, budget)
			}
		}
	}
}

func TestTinyRecordsCountForTheirStructs(t *testing.T) {
	if total := fetchRounds(&fetch.Size{Budget: 8 << 20}, 20, 1, 10, 1); total > 1<<20 {
		t.Errorf("the limit is %d for records of 10 bytes, which take over 100 once decoded", total)
	}
}

func TestFetchesShrinkAtOnceAndGrowInSteps(t *testing.T) {
	f := &fetch.Size{Budget: 8 << 20}
	fetchRounds(f, 20, 1, 10_000, 1)
	small := fetchRounds(f, 1, 1, 10_000, 100)
	if small > 8<<20/100 {
		t.Errorf("the limit is %d after a round at 100:1", small)
	}
	if next := fetchRounds(f, 1, 1, 10_000, 1); next < 2*small || next > 5*small {
		t.Errorf("the limit went from %d to %d, want one step up", small, next)
	}
}

func TestQuietSpellDoesNotWidenFetches(t *testing.T) {
	f := &fetch.Size{Budget: 8 << 20}
	for range 100 {
		if limit := f.Next(0); limit > 128<<10 {
			t.Fatalf("the limit is %d, want it to stay small", limit)
		}
		f.Observe(kgo.FetchBatchMetrics{CompressedBytes: 100, UncompressedBytes: 100, NumRecords: 1})
	}
}

func TestFetchLimitsStayWithinBoundsAtAnyBudget(t *testing.T) {
	for budget, want := range map[int64]int32{0: 1, 1 << 62: 32 << 20} {
		if total := fetchRounds(&fetch.Size{Budget: budget}, 40, 1, 1000, 1); total != want {
			t.Errorf("a budget of %d gives a limit of %d, want %d", budget, total, want)
		}
	}
}
