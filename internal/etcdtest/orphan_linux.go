package etcdtest

import "syscall"

// DieWithParent covers a test binary that times out or panics, and so runs no cleanup.
func DieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
