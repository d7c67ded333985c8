package inspect

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestOddTimestampsDoNotMoveLettersPastEachOther(t *testing.T) {
	minute := func(n int) time.Time { return time.Now().Add(time.Duration(n-60) * time.Minute) }
	letter := func(partition int32, at time.Time) *Letter {
		return &Letter{Record: &kgo.Record{Partition: partition, Timestamp: at}}
	}
	for _, odd := range []time.Time{time.UnixMilli(-1), time.UnixMilli(time.Now().Unix()), time.Now().AddDate(100, 0, 0)} {
		a, b, c := letter(0, minute(1)), letter(0, odd), letter(0, minute(2))
		d, e := letter(1, odd), letter(1, minute(3))
		got := []*Letter{a, b, c, d, e}
		keyOrder{incomparable: true}.sort(got)
		if !slices.Equal(got, []*Letter{a, b, c, d, e}) {
			t.Errorf("a letter stamped %v changed the order", odd)
		}
	}
}
