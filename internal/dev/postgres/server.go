//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/keyweir/keyweir/internal/broker"
)

// nobody is the user and group that the server gets in place of root, as which it refuses to run.
const nobody = 65534

// startServer makes a database cluster in dir, and returns once its server answers.
func startServer(ctx context.Context, tools, dir string) (url string, stop func(), _ error) {
	password, passwordFile := rand.Text(), filepath.Join(dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return "", nil, err
	}
	process := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		process.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := errors.Join(os.Chown(dir, nobody, nobody), os.Chown(passwordFile, nobody, nobody)); err != nil {
			return "", nil, err
		}
	}
	var log bytes.Buffer
	tool := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(tools, name), append(args, "-D", "data")...)
		cmd.Dir, cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = dir, process, &log, &log
		return cmd
	}
	err := tool("initdb", "--username=keyweir", "--pwfile=password", "--auth=scram-sha-256",
		"--encoding=UTF8", "--no-locale", "--no-sync").Run()
	if err != nil {
		return "", nil, fmt.Errorf("initdb: %w\n%s", err, &log)
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	port := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	_ = listener.Close()
	server := tool("postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-c", "max_connections=300")
	if err := server.Start(); err != nil {
		return "", nil, err
	}
	running, ended := context.WithCancelCause(context.Background())
	go func() { ended(errors.Join(errors.New("it has exited"), server.Wait())) }()
	stop = func() {
		_ = server.Process.Signal(syscall.SIGQUIT) // the immediate shutdown, which also ends its children
		<-running.Done()
	}

	url = fmt.Sprintf("postgres://keyweir:%s@127.0.0.1:%s/postgres?sslmode=disable", password, port)
	starting, cancel := context.WithTimeout(running, time.Minute)
	defer cancel()
	err = broker.Await(starting, func() bool {
		conn, err := pgx.Connect(starting, url)
		return err == nil && conn.Close(starting) == nil
	})
	if err != nil {
		stop()
		return "", nil, fmt.Errorf("the server did not start: %w\n%s", err, &log)
	}
	return url, stop, nil
}
