//go:build unix

// Package realpostgres runs a throwaway PostgreSQL on loopback, from the directory that pg_config names.
package realpostgres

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
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/keyweir/keyweir/internal/broker"
)

// nobody is the user and group that the server gets in place of root, as which it refuses to run.
const nobody = 65534

// Server is a database cluster. Call its methods from one goroutine at a time.
type Server struct {
	URL   string // with a superuser's login
	Tools string // the directory of pg_dump and the like

	dir, port string
	user      *syscall.Credential
	process   *os.Process
	running   context.Context // ends when the process does
}

// New makes a database cluster, and returns once its server answers.
func New(ctx context.Context) (_ *Server, err error) {
	out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output()
	if err != nil {
		return nil, fmt.Errorf("finding the server: install PostgreSQL, as with `apt-get install postgresql`: %w", err)
	}
	s := &Server{Tools: strings.TrimSpace(string(out))}
	if s.dir, err = os.MkdirTemp("", "keyweir-postgres-"); err != nil {
		return nil, err
	}
	if err = s.create(ctx); err == nil {
		err = s.Start()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) create(ctx context.Context) error {
	password, passwordFile := rand.Text(), filepath.Join(s.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		s.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := errors.Join(os.Chown(s.dir, nobody, nobody), os.Chown(passwordFile, nobody, nobody)); err != nil {
			return err
		}
	}
	log, err := s.tool("initdb", "--username=keyweir", "--pwfile=password", "--auth=scram-sha-256",
		"--encoding=UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, log)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.port = fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	s.URL = fmt.Sprintf("postgres://keyweir:%s@127.0.0.1:%s/postgres?sslmode=disable", password, s.port)
	return listener.Close()
}

func (s *Server) tool(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.Tools, name), append(args, "-D", "data")...)
	cmd.Dir, cmd.SysProcAttr = s.dir, childOf(s.user)
	return cmd
}

// Start follows Crash, and returns once the server has recovered.
func (s *Server) Start() error {
	var log bytes.Buffer
	server := s.tool("postgres", "-h", "127.0.0.1", "-p", s.port, "-k", "", "-c", "max_connections=300")
	server.Stdout, server.Stderr = &log, &log
	if err := server.Start(); err != nil {
		return err
	}
	running, ended := context.WithCancelCause(context.Background())
	s.process, s.running = server.Process, running
	go func() { ended(errors.Join(errors.New("it has exited"), server.Wait())) }()

	starting, cancel := context.WithTimeout(running, time.Minute)
	defer cancel()
	err := broker.Await(starting, func() bool {
		conn, err := pgx.Connect(starting, s.URL)
		return err == nil && conn.Close(starting) == nil
	})
	if err != nil {
		s.Crash()
		return fmt.Errorf("the server did not start: %w\n%s", err, &log)
	}
	return nil
}

// Crash ends the server and its children at once. What it has not written to its log is lost.
func (s *Server) Crash() {
	if s.process != nil {
		_ = s.process.Signal(syscall.SIGQUIT)
		<-s.running.Done()
	}
}

// Close ends the server and deletes its data.
func (s *Server) Close() {
	s.Crash()
	_ = os.RemoveAll(s.dir)
}
