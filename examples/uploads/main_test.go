package main

import (
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demotest"
)

func TestEachWayHandlesEveryStageOnceAndInOrder(t *testing.T) {
	out := demotest.Run(t, burst{rounds: 1, over: 300 * time.Millisecond}.compare)
	if n := strings.Count(out, " 0 lost, 0 repeated, 0 out of order"); n != 5 {
		t.Errorf("%d clean results, want 5", n)
	}
}
