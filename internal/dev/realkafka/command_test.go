//go:build unix

package realkafka

import "testing"

func TestCommandGetsTheVariablesAndItsExitCodeIsKept(t *testing.T) {
	for script, want := range map[string]int{
		`true`:          0,
		`exit "$CODE"`:  7,
		`kill -TERM $$`: 143,
	} {
		got, err := runCommand(t.Context(), []string{"sh", "-c", script}, []string{"CODE=7"})
		if got != want || err != nil {
			t.Errorf("%s: got %d, %v; want %d", script, got, err, want)
		}
	}
}
