//go:build !linux

package realkafka

import "os/exec"

// DieWithParent has the kernel kill cmd when this process ends, however it ends.
// It works on Linux only. Call it before cmd starts.
func DieWithParent(*exec.Cmd) {}
