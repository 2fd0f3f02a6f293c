// Package socket makes a TCP or Unix connection cheaper to use for a proxy,
// which spends much of its time waking threads and in short system calls.
package socket

import (
	"net"
	"runtime"
)

// batchBelow is the size under which grpc-go yields before it flushes, in the
// hope of more to send. Anything larger, such as a Kubernetes object, gets a
// system call of its own.
const batchBelow = 1000

// Tune returns a connection that behaves as c does. It goes beneath TLS.
func Tune(c net.Conn) net.Conn { return batching{nonBlocking(c)} }

// batching yields after a large write. That write is not delayed, and what
// other goroutines queue meanwhile goes out together in the next.
type batching struct{ net.Conn }

func (c batching) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if n >= batchBelow {
		runtime.Gosched()
	}
	return n, err
}
