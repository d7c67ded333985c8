package main

import (
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demotest"
)

func TestAnIncidentWithADeployDeliversOnceAndInOrder(t *testing.T) {
	out := demotest.Run(t, outage{hosted: 1000, before: 1, during: 8, after: 1, step: 200 * time.Millisecond, buffer: 1 << 20}.deliver)
	if n := strings.Count(out, " 0 lost, 0 repeated, 0 out of order"); n != 1 {
		t.Errorf("%d clean results, want 1", n)
	}
}
