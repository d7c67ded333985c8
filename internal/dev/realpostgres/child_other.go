//go:build unix && !linux

package realpostgres

import "syscall"

func childOf(user *syscall.Credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: user}
}
