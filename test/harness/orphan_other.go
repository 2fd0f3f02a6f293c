//go:build !linux

package harness

import "syscall"

// dieWithParent can do nothing here: only Linux ties a child's life to its parent's.
func dieWithParent() *syscall.SysProcAttr { return nil }
