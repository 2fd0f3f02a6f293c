package etcdtest

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"
)

// Ports come from below the kernel's ephemeral range, so that no outgoing
// connection takes one before its server starts, or while that is stopped.
const (
	firstPort = 10000
	portCount = 10000
)

var nextPort atomic.Int64

// FreeAddr returns a loopback address that is the test's own until it ends.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range portCount {
		port := firstPort + (int64(os.Getpid())*211+nextPort.Add(1))%portCount
		addr := fmt.Sprintf("127.0.0.1:%d", port)
		// The UDP port of the same number marks it as taken for other test processes.
		mark, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		l, err := net.Listen("tcp", addr)
		if err != nil {
			_ = mark.Close()
			continue
		}
		_ = l.Close()
		t.Cleanup(func() { _ = mark.Close() })
		return addr
	}
	t.Fatal("no free port on loopback")
	return ""
}
