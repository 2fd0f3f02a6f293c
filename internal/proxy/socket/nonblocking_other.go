//go:build !linux

package socket

import "net"

func nonBlocking(c net.Conn) net.Conn { return c }
