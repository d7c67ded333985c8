package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

const (
	serverVersion = "2.3.1.Final"
	clientVersion = "2.17.0"
)

// installServer returns the path of the registry's jar.
func installServer(ctx context.Context) (string, error) {
	const name = "apicurio-registry-app-" + serverVersion
	dir, err := install(ctx, name,
		[]string{
			"mvn", "--batch-mode", "--quiet", "--strict-checksums", "-Dmaven.repo.local=repository", "-DoutputDirectory=.",
			"-Dartifact=io.apicurio:apicurio-registry-app:" + serverVersion + ":tar.gz:all",
			"org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy",
		},
		[]string{"tar", "-xzf", name + "-all.tar.gz"},
		[]string{"rm", "-r", "repository", name + "-all.tar.gz"})
	return filepath.Join(dir, name+"-runner.jar"), err
}

// installClient returns the path of a Python that can import confluent_kafka.
func installClient(ctx context.Context) (string, error) {
	dir, err := install(ctx, "confluent-serializers-"+clientVersion,
		[]string{"python3", "-m", "venv", "."},
		[]string{"bin/python", "-m", "pip", "install", "--quiet", "confluent-kafka[avro,json,protobuf,schemaregistry]==" + clientVersion})
	return filepath.Join(dir, "bin", "python"), err
}

// install runs the commands in a new directory of the user's cache, unless that is
// there already. The directory appears whole or not at all.
func install(ctx context.Context, name string, commands ...[]string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "keyweir", name)
	if exists(dir) {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return "", err
	}
	stage, err := os.MkdirTemp(filepath.Dir(dir), "fetch-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(stage) }()
	for _, command := range commands {
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Dir = stage
		realkafka.DieWithParent(cmd)
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("installing %s: %s: %w\n%s", name, command[0], err, out)
		}
	}
	// The rename fails if another process finished first, and its copy is as good.
	if err := os.Rename(stage, dir); err != nil && !exists(dir) {
		return "", err
	}
	return dir, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
