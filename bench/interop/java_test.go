package interop

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// java prepares a program on the classpath of the brokers' own release.
func java(ctx context.Context, t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd, err := realkafka.Java(ctx, os.Getenv("KEYWEIR_TEST_KAFKA_VERSION"), program, args...)
	if err != nil {
		t.Fatal(err)
	}
	return cmd
}

// runJava returns what a program prints.
func runJava(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := java(t.Context(), t, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s%s", program, args, err, out, &stderr)
	}
	return string(out)
}

// A jvm hosts the Java members of one group.
type jvm struct {
	group    *group
	commands io.Writer
	left     sync.Map // the names of members that have closed
}

func (g *group) startJVM() *jvm {
	t := g.t
	t.Helper()
	var stderr bytes.Buffer
	cmd := java(t.Context(), t, "testdata/Members.java", g.Brokers[0], g.name, g.topic)
	cmd.Stderr = &stderr
	commands, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	j := &jvm{group: g, commands: commands}
	var reader sync.WaitGroup
	reader.Go(func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			var at position
			name, record, isRecord := strings.Cut(lines.Text(), " ")
			if !isRecord {
				j.left.Store(name, true)
			} else if _, err := fmt.Sscan(record, &at.partition, &at.offset); err != nil {
				t.Errorf("Java printed %q", lines.Text())
			} else {
				g.note(name, at)
			}
		}
	})
	t.Cleanup(func() {
		reader.Wait()
		_ = cmd.Wait() // The test's end has killed it.
		if t.Failed() {
			t.Logf("Java's log:\n%s", &stderr)
		}
	})
	return j
}

// join starts a member of the kind "classic", "consumer" or "share".
func (j *jvm) join(kind string) *member {
	t := j.group.t
	t.Helper()
	name := testkafka.Name("java")
	command := func(verb string) {
		if _, err := fmt.Fprintln(j.commands, verb, name); err != nil {
			t.Fatal(err)
		}
	}
	command(kind)
	return j.group.admit(name, func() {
		command("stop")
		testkafka.Eventually(t, name+" to leave", func() bool { _, left := j.left.Load(name); return left })
	})
}
