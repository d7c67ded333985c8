// Package docs_test checks the manual: its Go code compiles and its links lead somewhere.
package docs_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	root   = "../../.."
	module = "github.com/keyweir/keyweir"
)

// imports are the packages that a page may use without saying so.
var imports = []string{
	"context", "errors", "fmt", "log", "net/http", "os", "os/signal", "regexp", "syscall", "testing", "time", "crypto/tls",
	"github.com/twmb/franz-go/pkg/kgo", "github.com/twmb/franz-go/pkg/sasl/scram", "golang.org/x/time/rate",
	"github.com/twmb/franz-go/pkg/sasl/oauth", "github.com/twmb/franz-go/pkg/sr", "github.com/twmb/franz-go/pkg/kadm",
	"golang.org/x/sync/errgroup",
	module, module + "/consumer", module + "/keying", module + "/keyweirtest", module + "/producer", module + "/rebalance", module + "/share", module + "/table", module + "/statuspage",
	module + "/debezium",
	module + "/postgres", "github.com/jackc/pgx/v5", "github.com/jackc/pgx/v5/pgxpool",
	module + "/codec/avro", module + "/codec/avrosr", module + "/codec/protobuf", module + "/codec/protobufsr", module + "/codec/registry",
}

var (
	goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")
	anyCode = regexp.MustCompile("(?ms)^```.*?^```$|`[^`\n]*`")
	comment = regexp.MustCompile(`//.*|"[^"\n]*"`)
	link    = regexp.MustCompile(`\]\(([^):#\s,]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notSlug = regexp.MustCompile(`[^\w -]`)
)

func pages(t *testing.T) []string {
	docs, err := filepath.Glob(root + "/docs/*.md")
	if err != nil || len(docs) == 0 {
		t.Fatalf("found %d pages: %v", len(docs), err)
	}
	return append(docs, root+"/README.md", root+"/CHANGELOG.md")
}

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// A page's Go blocks are declarations, and together make one package.
func TestCodeInTheManualCompiles(t *testing.T) {
	here, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	dir, overlay := t.TempDir(), map[string]string{}
	args := []string{"build", "-overlay", filepath.Join(dir, "overlay.json")}
	for _, page := range pages(t) {
		var code, header strings.Builder
		for _, block := range goBlock.FindAllStringSubmatch(read(t, page), -1) {
			code.WriteString(block[1] + "\n")
		}
		if code.Len() == 0 {
			continue
		}
		header.WriteString("package page\n")
		for _, imported := range imports {
			if regexp.MustCompile(`[^\w.]` + path.Base(strings.TrimSuffix(imported, "/v5")) + `\.[A-Z]`).MatchString(comment.ReplaceAllString(code.String(), "")) {
				fmt.Fprintf(&header, "import %q\n", imported)
			}
		}
		name := strings.TrimSuffix(filepath.Base(page), ".md")
		source := filepath.Join(dir, name+".go")
		if err := os.WriteFile(source, []byte(header.String()+code.String()), 0o600); err != nil {
			t.Fatal(err)
		}
		overlay[filepath.Join(here, name, "page.go")], args = source, append(args, "./"+name)
	}
	encoded, err := json.Marshal(map[string]any{"Replace": overlay})
	if err != nil || len(overlay) == 0 {
		t.Fatalf("found code on %d pages: %v", len(overlay), err)
	}
	if err := os.WriteFile(args[2], encoded, 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(anyCode.ReplaceAllString(read(t, page), ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
				continue
			}
			found := anchor == ""
			if !found {
				for _, h := range heading.FindAllStringSubmatch(read(t, target), -1) {
					found = found || strings.ReplaceAll(notSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
				}
			}
			if !found {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}
