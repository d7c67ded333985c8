package realkafka

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
)

// A node is one Kafka process with its addresses and files, which outlive a kill.
type node struct {
	id  int
	dir string

	client, advertised, direct, controller, secure string

	mu     sync.Mutex // guards stop and exited
	stop   context.CancelFunc
	exited chan struct{} // nil when never launched, or killed on purpose
}

func (n *node) configFile() string { return filepath.Join(n.dir, "server.properties") }
func (n *node) logFile() string    { return filepath.Join(n.dir, "server.log") }

// launch starts the process. Cancelling life kills it.
func (n *node) launch(life context.Context, classpath string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.exited != nil && !closed(n.exited) {
		return fmt.Errorf("node %d is already running", n.id)
	}
	log, err := os.OpenFile(n.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	life, stop := context.WithCancel(life)
	cmd := java(life, classpath, "info", "kafka.Kafka", n.configFile())
	cmd.Stdout, cmd.Stderr = log, log
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		defer stop()
		// To Linux the parent is the thread that forked, so keep that thread alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("start node %d: %w", n.id, err)
	}
	n.stop, n.exited = stop, exited
	return nil
}

// kill sends SIGKILL, if the node is running, and waits for the process to end.
func (n *node) kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.exited != nil {
		n.stop()
		<-n.exited
		n.exited = nil
	}
}

// state tells whether the node should be running, and whether it has died unasked.
func (n *node) state() (launched, crashed bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.exited != nil, closed(n.exited)
}

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (n *node) logTail() string {
	log, err := os.ReadFile(n.logFile())
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("--- end of node %d's log ---\n%s", n.id, tail(log))
}

// tail returns the last lines of a Java program's output. It leaves out stack
// frames and dumps of settings, which are indented and would push the cause out.
func tail(output []byte) []byte {
	const keep = 40
	var lines [][]byte
	for line := range bytes.Lines(output) {
		if line[0] != '\t' {
			lines = append(lines, line)
		}
	}
	return bytes.Join(lines[max(0, len(lines)-keep):], nil)
}
