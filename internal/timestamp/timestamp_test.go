package timestamp_test

import (
	"testing"
	"time"

	"github.com/keyweir/keyweir/internal/timestamp"
)

func TestOddTimestampsAreNotPlausible(t *testing.T) {
	now := time.Now()
	for millis, want := range map[int64]bool{
		-1: false, 0: false, now.Unix(): false, now.UnixMicro(): false, now.UnixNano(): false,
		now.UnixMilli(): true, now.AddDate(-5, 0, 0).UnixMilli(): true, now.Add(time.Minute).UnixMilli(): true,
	} {
		if got := timestamp.Plausible(time.UnixMilli(millis)); got != want {
			t.Errorf("%d: got %t", millis, got)
		}
	}
}
