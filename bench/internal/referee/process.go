package referee

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

// patience is how long the referee waits for anything that should happen.
const patience = 30 * time.Second

// process is a child that answers each line of its input with one of its output.
type process struct {
	cmd    *exec.Cmd
	input  io.Writer
	lines  chan string
	exited chan struct{}
	warmed map[bool]bool // a JVM has had its warm-up, by whether that was with outputs
	log    bytes.Buffer  // read only after exited is closed
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, lines: make(chan string, 1), exited: make(chan struct{})}
	realkafka.DieWithParent(cmd)
	cmd.Stderr = &p.log
	var err error
	if p.input, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			select {
			case p.lines <- scanner.Text():
			default: // nobody asked, or the asker gave up
			}
		}
		_ = cmd.Wait() // exitError reads the state
	}()
	return p, nil
}

func (p *process) ask(request trial.Request) (usage trial.Usage, err error) {
	// A write fails only if the process has gone, which the select reports better.
	_ = json.NewEncoder(p.input).Encode(request)
	select {
	case line := <-p.lines:
		err = json.Unmarshal([]byte(line), &usage)
		return usage, err
	case <-p.exited:
		return usage, p.exitError()
	case <-time.After(patience):
		return usage, fmt.Errorf("no answer to %q in %v", request.Op, patience)
	}
}

func (p *process) exitError() error { return fmt.Errorf("the process ended: %v", p.cmd.ProcessState) }

// kill ends the process, and returns the end of what it logged.
func (p *process) kill() string {
	_ = p.cmd.Process.Kill() // fails only if it has already ended
	<-p.exited
	log := bytes.TrimSpace(p.log.Bytes())
	return string(log[max(0, len(log)-4000):])
}
