package install_test

import (
	"errors"
	"flag"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const version = "v0.1.0"

var newModules = flag.Bool("new-modules", false, "install keyweir into new modules")

func TestNewModuleRunsTheQuickstart(t *testing.T) {
	if !*newModules {
		t.Skip("builds keyweir and all that it needs anew: run it with -new-modules")
	}
	clone := snapshot(t)
	// The new modules download from our cache, and go get reads more than a build
	// leaves there: the go.mod file of every module in the graph.
	clone.run("go", "mod", "download")
	clone.run("go", "mod", "graph")
	downloads := fileURL(filepath.Join(clone.run("go", "env", "GOMODCACHE"), "cache", "download"))

	t.Run("from a clone", func(t *testing.T) {
		user := newModule(t, clone.dir, downloads)
		user.run("go", "mod", "edit", "-require="+module+"@v0.0.0", "-replace="+module+"="+clone.dir)
		runQuickstart(user)
	})

	t.Run("from a git URL", func(t *testing.T) {
		user := newModule(t, clone.dir, downloads)
		user.env = append(user.env, "GONOPROXY="+module, "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url."+fileURL(clone.dir)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
		user.run("go", "get", module+"@main")
		runQuickstart(user)
	})

	t.Run("from a module zip", func(t *testing.T) {
		proxy := t.TempDir()
		stem := filepath.Join(proxy, module, "@v", version)
		write(t, stem+".info", []byte(`{"Version":"`+version+`"}`))
		write(t, stem+".mod", read(t, filepath.Join(clone.dir, "go.mod")))
		// A module's zip leaves out the modules nested in it.
		clone := shell{t, clone.dir, clone.env}
		clone.run("git", "archive", "--prefix="+module+"@"+version+"/", "--output="+stem+".zip", "main", ".", ":!bench", ":!examples/service")

		user := newModule(t, clone.dir, fileURL(proxy)+","+downloads)
		user.run("go", "get", module+"@"+version)
		runQuickstart(user)
	})
}

// snapshot commits the tracked files, as they are now, to a new repository.
func snapshot(t *testing.T) shell {
	t.Helper()
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		t.Skip("needs a git checkout")
	}
	clone := shell{t, t.TempDir(), []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}}
	for name := range strings.FieldsFuncSeq(shell{t: t, dir: checkout}.run("git", "ls-files", "-z"), func(r rune) bool { return r == 0 }) {
		if _, err := os.Stat(filepath.Join(checkout, name)); !errors.Is(err, fs.ErrNotExist) {
			write(t, filepath.Join(clone.dir, name), read(t, filepath.Join(checkout, name)))
		}
	}
	clone.run("git", "init", "--initial-branch=main")
	clone.run("git", "add", "--force", ".")
	clone.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "maintenance.auto=false", "commit", "--message=Snapshot")
	return clone
}

// newModule makes a module whose program is the quickstart. It cannot reach the
// network, and has a module cache of its own to keep made-up versions out of the real one.
func newModule(t *testing.T, clone, proxy string) shell {
	t.Helper()
	user := shell{t, t.TempDir(), []string{
		"GOPROXY=" + proxy, "GONOPROXY=none", "GOSUMDB=off", "GOWORK=off", "GOMODCACHE=" + t.TempDir(),
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_GLOBAL=" + os.DevNull,
		// Without -trimpath, each new module cache would miss the build cache.
		"GOFLAGS=-trimpath -modcacherw -buildvcs=false",
	}}
	user.run("go", "mod", "init", "example.com/service")
	write(t, filepath.Join(user.dir, "main.go"), read(t, filepath.Join(clone, "examples", "quickstart", "main.go")))
	return user
}

func runQuickstart(user shell) {
	user.t.Helper()
	user.run("go", "get", "./...")
	out := user.run("go", "run", ".")
	for _, upload := range []string{"u-1", "u-2"} {
		first, second := strings.Index(out, upload+" UPLOADED"), strings.Index(out, upload+" COMPLETED")
		if first < 0 || second < first {
			user.t.Errorf("want %s uploaded and then completed, got:\n%s", upload, out)
		}
	}
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
}
