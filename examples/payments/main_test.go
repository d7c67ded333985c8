package main

import (
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demotest"
)

func TestMain(m *testing.M) {
	serveIfMember()
	m.Run()
}

func TestKilledMembersChargeNobodyTwiceWithExactlyOnce(t *testing.T) {
	out := demotest.Run(t, sale{orders: 400, over: 600 * time.Millisecond}.compare)
	if !strings.Contains(out, "With ExactlyOnce\n   0 double charges, 0 missing, 0 out of order") {
		t.Errorf("the output is:\n%s", out)
	}
}
