package rebalance

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestOnlyARebalanceLongerThanTenSecondsIsAWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testkafka.Log
		s := &session{Member: &Member{log: slog.New(slog.NewTextHandler(&log, nil))}, life: t.Context()}
		warnings := func(after time.Duration) int {
			time.Sleep(after)
			synctest.Wait()
			return log.Count("level=WARN", "rebalance")
		}
		s.beginRound()
		time.Sleep(9 * time.Second)
		s.endRound()
		if n := warnings(time.Minute); n != 0 {
			t.Errorf("got %d warnings about a rebalance of 9 s", n)
		}

		s.beginRound()
		time.Sleep(6 * time.Second)
		s.beginRound() // a later step of the same rebalance
		if n := warnings(5 * time.Second); n != 1 {
			t.Errorf("got %d warnings 11 s into a rebalance", n)
		}
		if s.endRound(); !strings.Contains(log.String(), "took=11s") {
			t.Errorf("the log does not say how long it took:\n%s", log.String())
		}
	})
}
