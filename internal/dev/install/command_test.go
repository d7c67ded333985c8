// Package install_test checks what a user gets who adds keyweir to a module.
package install_test

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"
)

const (
	module   = "github.com/keyweir/keyweir"
	checkout = "../../.."
)

// A shell runs commands in one directory, with additions to the environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// run returns what the command prints, and fails the test if the command fails.
func (s shell) run(name string, args ...string) string {
	s.t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	for _, variable := range os.Environ() {
		// In a git hook, GIT_DIR and its kin would aim our commits at the checkout.
		if !strings.HasPrefix(variable, "GIT_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, s.env...)
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s %s: %v\n%s%s", name, strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}
