package realkafka

import (
	"context"
	"os/exec"
	"slices"
)

// jvmFlags suit several JVMs that share two cores with the code under test: one
// collector thread, the quick compiler alone, and a modest heap.
var jvmFlags = []string{
	"-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
	"-Xms256m", "-Xmx1g", "-XX:+ExitOnOutOfMemoryError",
	"-Djava.net.preferIPv4Stack=true",
	"-Dorg.slf4j.simpleLogger.showDateTime=true",
	"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
}

// Java returns a command, not yet started, that runs a program on the
// [Classpath] of a Kafka release. The program is a main class, such as
// org.apache.kafka.tools.TopicCommand, or the path of a .java file. Kafka's own
// warnings go to its standard error.
func Java(ctx context.Context, version, program string, args ...string) (*exec.Cmd, error) {
	classpath, err := Classpath(ctx, version)
	if err != nil {
		return nil, err
	}
	return java(ctx, classpath, "warn", program, args...), nil
}

// Java is like the function [Java], on the release that the cluster runs.
func (c *Cluster) Java(ctx context.Context, program string, args ...string) *exec.Cmd {
	return java(ctx, c.classpath, "warn", program, args...)
}

func java(ctx context.Context, classpath, logLevel, program string, args ...string) *exec.Cmd {
	launch := []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=" + logLevel, "-cp", classpath, program}
	cmd := exec.CommandContext(ctx, "java", slices.Concat(jvmFlags, launch, args)...) //nolint:gosec // Running the caller's program is the purpose.
	DieWithParent(cmd)
	return cmd
}
