package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"

	"github.com/keyweir/keyweir"
)

// memberVariable holds a member's settings. A member is this program, started again.
const memberVariable = "KEYWEIR_EXAMPLE_MEMBER"

type settings struct {
	Brokers           []string
	Orders, Charges   string
	Group, InstanceID string
	ExactlyOnce       bool
}

// serveIfMember does not return in a member, which runs until its input is closed.
func serveIfMember() {
	text, ok := os.LookupEnv(memberVariable)
	if !ok {
		return
	}
	var s settings
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	errorLog := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	if err := serve(ctx, keyweir.Cluster{Brokers: s.Brokers, Logger: errorLog}, s); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// member is a running process.
type member struct {
	*exec.Cmd
	input io.Closer
}

func startMember(ctx context.Context, s settings) (*member, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	m := &member{Cmd: exec.CommandContext(ctx, program)}
	m.Env, m.Stderr = append(os.Environ(), fmt.Sprintf("%s=%s", memberVariable, text)), os.Stderr
	if m.input, err = m.StdinPipe(); err != nil {
		return nil, err
	}
	return m, m.Start()
}

// kill gives the member no time to drain or commit.
func (m *member) kill() {
	_ = m.Process.Kill() // it may have ended already
	_ = m.Wait()         // which reports the kill
}

func (m *member) stop() error {
	_ = m.input.Close() // Wait tells if it has died
	return m.Wait()
}
