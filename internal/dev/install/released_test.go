package install_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// firstVersion is the commit whose users' programs must keep working.
const firstVersion = "1010791"

// The first version's godoc examples and quickstart are such programs, and check their own output.
func TestExamplesOfTheFirstVersionStillPass(t *testing.T) {
	if !*newModules {
		t.Skip("links a dozen test programs: run it with -new-modules")
	}
	if exec.CommandContext(t.Context(), "git", "-C", checkout, "cat-file", "-e", firstVersion).Run() != nil {
		t.Skip("needs a git checkout with its history")
	}
	repo := shell{t: t, dir: checkout}
	user := shell{t, t.TempDir(), []string{"GOPROXY=off", "GOWORK=off"}}
	for name := range strings.FieldsSeq(repo.run("git", "ls-tree", "-r", "--name-only", firstVersion)) {
		isExample, _ := filepath.Match("example*_test.go", filepath.Base(name))
		if isExample || name == "keyweirtest/fixture_test.go" || strings.HasPrefix(name, "examples/quickstart/") {
			write(t, filepath.Join(user.dir, name), []byte(repo.run("git", "show", firstVersion+":"+name)))
		}
	}
	for _, name := range []string{"go.mod", "go.sum"} {
		write(t, filepath.Join(user.dir, name), read(t, filepath.Join(checkout, name)))
	}
	today := repo.run("git", "rev-parse", "--show-toplevel")
	user.run("go", "mod", "edit", "-module=example.com/service", "-require="+module+"@v0.0.0", "-replace="+module+"="+today)

	// Vet would look for the examples' subjects in the user's module.
	out := user.run("go", "test", "-vet=off", "-v", "./...")
	for _, want := range []string{"--- PASS: ExampleHandleBatch", "--- PASS: TestHandlesEveryEventOnTheEmbeddedBroker"} {
		if !strings.Contains(out, want) {
			t.Errorf("want %q in:\n%s", want, out)
		}
	}
}
