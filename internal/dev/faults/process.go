//go:build unix

package faults

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

// process is a member, running as a child of this one.
type process struct {
	name    string
	cmd     *exec.Cmd
	exited  chan struct{}
	exit    error // set before exited is closed
	file    *os.File
	history historyReader
}

// startProcess keeps the member's history and log in dir.
func startProcess(dir string, spec memberSpec) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, spec.Name)
	var outputs []*os.File
	for _, suffix := range []string{".history", ".log"} {
		file, err := os.OpenFile(path+suffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		outputs = append(outputs, file)
	}
	p := &process{name: spec.Name, cmd: exec.Command(self), exited: make(chan struct{})}
	if p.file, err = os.Open(path + ".history"); err != nil {
		return nil, err
	}
	p.history = historyReader{member: spec.Name, in: p.file, open: map[int64]*Call{}}
	p.cmd.Env = append(os.Environ(), memberVariable+"="+string(encoded), fmt.Sprint("GOMAXPROCS=", memberThreads))
	p.cmd.Stdout, p.cmd.Stderr = outputs[0], outputs[1]
	realkafka.DieWithParent(p.cmd)
	if err := p.cmd.Start(); err != nil {
		_ = p.file.Close()
		return nil, err
	}
	go func() {
		defer close(p.exited)
		p.exit = p.cmd.Wait()
	}()
	return p, nil
}

// signal does nothing if the process has exited, which its watcher reports.
func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

func (p *process) endsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// dump ends the process with its goroutines' stacks in its log.
func (p *process) dump() {
	p.signal(syscall.SIGQUIT)
	p.endsWithin(2 * time.Second)
	p.kill()
}
