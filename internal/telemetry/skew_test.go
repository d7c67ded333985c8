package telemetry

import (
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestSustainedSpeaksOnceAfterAnUnbrokenMinute(t *testing.T) {
	var s Sustained
	var spoke []int
	start := time.Now()
	for second := range 600 {
		if s.Observe(start.Add(time.Duration(second)*time.Second), second != 59 && second != 300) {
			spoke = append(spoke, second)
		}
	}
	if !slices.Equal(spoke, []int{120}) {
		t.Errorf("it spoke at seconds %v, want a minute after the break", spoke)
	}
}

func TestKeySampleFollowsTheHottestShare(t *testing.T) {
	for _, perAdd := range []int{1, 500} {
		var sample KeySample
		if share := sample.HottestShare(); share != 0 {
			t.Errorf("an empty sample has a share of %v", share)
		}
		// The hot key comes strictly in turn, which a fixed stride would always hit or always miss.
		for _, every := range []int{2, 64, 4} {
			records := make([]*kgo.Record, 100_000)
			for i := range records {
				if records[i] = (&kgo.Record{Key: []byte("hot")}); i%every != 0 {
					records[i].Key = strconv.AppendInt(nil, int64(i), 10)
				}
			}
			for fetched := range slices.Chunk(records, perAdd) {
				sample.Add(fetched...)
			}
			const margin = 0.1 // over six standard deviations
			if got, want := sample.HottestShare(), 1/float64(every); math.Abs(got-want) > margin {
				t.Errorf("with %d records at a time the share is %v, want about %v", perAdd, got, want)
			}
		}
	}
}
