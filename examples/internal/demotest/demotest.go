// Package demotest runs an example inside a test.
package demotest

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/keyweirtest"
)

// Run returns the example's output. It fails the test if the example fails its
// own check, or prints a line that does not fit in 80 columns.
func Run(t *testing.T, example demo.Example) string {
	t.Helper()
	var out strings.Builder
	err := demo.Run(t.Context(), keyweirtest.Start(t).Cluster, &out, example)
	t.Log("output:\n" + out.String())
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(out.String(), "\n") {
		if utf8.RuneCountInString(line) > 80 {
			t.Errorf("wider than 80 columns: %s", line)
		}
	}
	return out.String()
}
