//go:build !linux

package socket

import (
	"net"
	"time"
)

// GiveUpAfter does nothing: only Linux has the option.
func GiveUpAfter(net.Conn, time.Duration) error { return nil }
