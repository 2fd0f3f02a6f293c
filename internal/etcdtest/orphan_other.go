//go:build !linux

package etcdtest

import "syscall"

// DieWithParent can do nothing here: only Linux ties a child's life to its parent's.
func DieWithParent() *syscall.SysProcAttr { return nil }
