package install_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestModuleHasNoReplaceAndNoOtherKafkaClient(t *testing.T) {
	var file struct {
		Require []struct{ Path string }
		Replace []any
	}
	if err := json.Unmarshal([]byte(shell{t: t, dir: checkout}.run("go", "mod", "edit", "-json")), &file); err != nil {
		t.Fatal(err)
	}
	if len(file.Replace) > 0 {
		t.Errorf("go.mod replaces %v, which a user's module would ignore", file.Replace)
	}
	if len(file.Require) == 0 {
		t.Error("go.mod requires nothing, not even franz-go")
	}
	peer := regexp.MustCompile(`(?i)kafka|sarama|confluent|watermill|goka`)
	for _, required := range file.Require {
		if peer.MatchString(required.Path) {
			t.Errorf("go.mod requires %s, which belongs in bench/go.mod", required.Path)
		}
	}
}

func TestServiceLinksNoBrokerNoSDKAndNoCgo(t *testing.T) {
	unwanted := []string{"github.com/twmb/franz-go/pkg/kfake", "go.opentelemetry.io/otel/sdk"}
	// With cgo off, go list would leave out the files that use it.
	sh := shell{t: t, dir: checkout, env: []string{"CGO_ENABLED=1"}}
	for _, pkg := range []string{"consumer", "producer"} {
		deps := sh.run("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}} {{len .CgoFiles}}{{end}}", "./"+pkg)
		if !strings.Contains(deps, "github.com/twmb/franz-go/pkg/kgo ") {
			t.Fatalf("the dependencies of %s lack franz-go:\n%s", pkg, deps)
		}
		for line := range strings.SplitSeq(deps, "\n") {
			path, cgoFiles, _ := strings.Cut(line, " ")
			if slices.ContainsFunc(unwanted, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
				t.Errorf("%s links %s", pkg, path)
			}
			if cgoFiles != "0" {
				t.Errorf("%s links %s, which uses cgo", pkg, path)
			}
		}
	}
}

func TestOnlyPackagePostgresLinksPgx(t *testing.T) {
	const module = "github.com/keyweir/keyweir/"
	format := `{{range .Deps}}{{if eq . "github.com/jackc/pgx/v5/pgconn"}}{{$.ImportPath}}{{end}}{{end}}`
	linking := strings.Fields(shell{t: t, dir: checkout}.run("go", "list", "-f", format, "./..."))
	if !slices.Contains(linking, module+"postgres") {
		t.Fatalf("postgres is not among the packages that link pgx: %v", linking)
	}
	allowed := regexp.MustCompile(`^` + regexp.QuoteMeta(module) + `(postgres|examples|internal/dev|internal/cmd)(/|$)`)
	for _, pkg := range linking {
		if !allowed.MatchString(pkg) {
			t.Errorf("%s links pgx", pkg)
		}
	}
}
