// Command registry runs a command beside a throwaway schema registry on loopback,
// and exits with the command's code:
//
//	go run ./internal/dev/registry go test ./codec/...
//
// The command finds the registry's URL in KEYWEIR_TEST_REGISTRY, and in
// KEYWEIR_TEST_PYTHON a Python that has Confluent's serializers. The registry is
// Apicurio's, which serves Confluent's API.
//
// It needs Java 25 and Python 3.15 with venv, and on its first run Maven and tar.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

func main() {
	command := os.Args[1:]
	if len(command) > 0 && command[0] == "--" {
		command = command[1:]
	}
	if len(command) == 0 {
		fmt.Fprintln(os.Stderr, "usage: registry command [argument ...]")
		os.Exit(2)
	}
	if err := run(command); err != nil {
		fmt.Fprintln(os.Stderr, "registry:", err)
		if failed, ok := errors.AsType[*exec.ExitError](err); ok {
			os.Exit(max(failed.ExitCode(), 1))
		}
		os.Exit(1)
	}
}

func run(command []string) error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer cancel()
	fmt.Fprintln(os.Stderr, "registry: starting; the server and Confluent's client are downloaded on first use")
	jar, err := installServer(ctx)
	if err != nil {
		return err
	}
	python, err := installClient(ctx)
	if err != nil {
		return err
	}
	url, stop, err := startServer(ctx, jar)
	if err != nil {
		return err
	}
	defer stop()

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "KEYWEIR_TEST_REGISTRY="+url, "KEYWEIR_TEST_PYTHON="+python)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	realkafka.DieWithParent(cmd)
	return cmd.Run()
}
