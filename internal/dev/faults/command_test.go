//go:build unix

package faults

import (
	"fmt"
	"strings"
	"testing"
)

func TestDefaultRunIsTheLongOne(t *testing.T) {
	opts, _, err := parse(nil)
	if err != nil || opts.Records < 1_000_000 || opts.Faults < 200 || len(opts.Scenarios) != 39 {
		t.Errorf("got %+v, %v", opts, err)
	}
}

func TestListsAreReadAsPeopleTypeThem(t *testing.T) {
	opts, _, err := parse([]string{"-mode", " KIP-848, eager,eager", "-flavour", "Parked"})
	if got := fmt.Sprint(opts.Scenarios); err != nil || got != "[kip848-parked eager-parked]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestOnceMeansEveryProtocolWithExactlyOnce(t *testing.T) {
	opts, _, err := parse([]string{"-mode", "KIP-848-once,once", "-flavour", "crowd"})
	if got := fmt.Sprint(opts.Scenarios); err != nil || got != "[kip848-once-crowd eager-once-crowd cooperative-once-crowd]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for _, args := range [][]string{{"-mode", "lazy"}, {"-flavour", "mint"}, {"-records", "-1"}, {"share"},
		{"-mode", "share", "-flavour", "crowd"}} {
		if _, _, err := parse(args); err == nil || !strings.Contains(err.Error(), args[0]) {
			t.Errorf("%q: got %v", args, err)
		}
	}
}
