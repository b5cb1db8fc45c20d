package harness

import "syscall"

// DieWithTests covers a test binary that panics or times out, and so runs no cleanups.
func DieWithTests() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
