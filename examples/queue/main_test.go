package main

import (
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demotest"
)

func TestBothKindsOfGroupGrowWithoutLoss(t *testing.T) {
	out := demotest.Run(t, growth{sizes: []int{1, 5}, window: 100 * time.Millisecond, backlog: 100}.compare)
	if n := strings.Count(out, " 0 lost"); n != 2 {
		t.Errorf("%d clean results, want 2", n)
	}
}
