package realkafka

import (
	"os/exec"
	"syscall"
)

// DieWithParent has the kernel kill cmd when this process ends, however it ends.
// It works on Linux only. Call it before cmd starts.
func DieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
