//go:build linux

// Command postgres runs a command beside a throwaway PostgreSQL on loopback, and
// exits with the command's code:
//
//	go run ./internal/dev/postgres go test ./postgres/...
//
// The command finds the server's URL in KEYWEIR_TEST_POSTGRES, and the server's
// tools, such as pg_dump, on its PATH.
//
// It needs Linux, and a PostgreSQL server in the directory that pg_config names.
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
	"github.com/keyweir/keyweir/internal/dev/realpostgres"
)

func main() {
	command := os.Args[1:]
	if len(command) > 0 && command[0] == "--" {
		command = command[1:]
	}
	if len(command) == 0 {
		fmt.Fprintln(os.Stderr, "usage: postgres command [argument ...]")
		os.Exit(2)
	}
	err := run(command)
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "postgres:", err)
	code := 1
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		code = max(failed.ExitCode(), 1)
	}
	os.Exit(code)
}

func run(command []string) error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer cancel()
	server, err := realpostgres.New(ctx)
	if err != nil {
		return err
	}
	defer server.Close()

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "KEYWEIR_TEST_POSTGRES="+server.URL, "PATH="+os.Getenv("PATH")+":"+server.Tools)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	realkafka.DieWithParent(cmd)
	return cmd.Run()
}
