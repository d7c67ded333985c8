package realpostgres

import "syscall"

// childOf runs a process as user, and shuts it down if this one dies.
func childOf(user *syscall.Credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT, Credential: user}
}
