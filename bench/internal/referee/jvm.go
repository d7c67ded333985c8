package referee

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// jvmDir is the Maven project of the JVM's contestants, seen from the module's root.
const jvmDir = "jvm"

// JVMWarmup is how long a new JVM handles records before its first trial.
const JVMWarmup = 5 * time.Second

// OnJVM reports whether a contestant runs on the JVM.
func OnJVM(contestant string) bool {
	return slices.Contains([]string{"parallel-consumer", "spring", "java-share", "kafka-streams"}, contestant)
}

// BuildJVM compiles the JVM's contestants and fetches their libraries.
func BuildJVM(ctx context.Context) error {
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "--file", filepath.Join(jvmDir, "pom.xml"), "compile")
	if out, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("building the JVM peers, which needs Java 25 and Maven (-skip jvm leaves them out): %w\n%s", err, out)
	}
	return nil
}

// jvm returns a contestant's JVM. It lives for the whole run, idle between its
// turns, so that every round finds its code compiled.
func (r *Referee) jvm(ctx context.Context, contestant string, once bool) (p *process, err error) {
	if p = r.jvms[contestant]; p == nil {
		if p, err = startJVM(ctx, contestant); err != nil {
			return nil, err
		}
		r.jvms[contestant], p.warmed = p, map[bool]bool{}
	}
	if p.warmed[once] {
		return p, nil
	}
	p.warmed[once] = true
	return p, r.warm(ctx, contestant, once)
}

func startJVM(ctx context.Context, contestant string) (*process, error) {
	path := []string{"classes", "lib/*"}
	if contestant == "parallel-consumer" {
		path = slices.Insert(path, 0, "older/*") // the kafka-clients that it is built for
	}
	for i := range path {
		path[i] = filepath.Join(jvmDir, "target", path[i])
	}
	return startProcess(exec.CommandContext(ctx, "java", "-XX:+UseParallelGC", "-Xms1g", "-Xmx2g",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", strings.Join(path, string(os.PathListSeparator)), "bench.Main"))
}

// warm runs trials with an empty handler, and throws their figures away.
func (r *Referee) warm(ctx context.Context, contestant string, once bool) error {
	spec := trial.Spec{
		Kind: trial.Drain, Members: 1, Concurrency: 16, Window: JVMWarmup, Once: once,
		Data: trial.Data{Records: 500_000, Partitions: 6, Keys: 10_000, ValueBytes: 100, BatchBytes: 16 << 10},
	}
	if contestant == "java-share" {
		spec.Protocol, spec.Order, spec.PollRecords = trial.Share, trial.Unordered, 250
	}
	if _, err := r.backlog(ctx, spec.Data); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < JVMWarmup; {
		if _, err := r.Run(ctx, contestant, spec, ""); err != nil {
			return fmt.Errorf("warming up: %w", err)
		}
	}
	return nil
}
