package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// nonBlocking reads and writes without telling the scheduler. Package net must
// assume that a system call can block, so each one may wake the runtime's
// monitor thread, which then hands the processor to yet another thread. Calls
// on these sockets never block. Waiting and deadlines stay with package net.
func nonBlocking(c net.Conn) net.Conn {
	var fd syscall.RawConn
	var err error
	switch c := c.(type) {
	case *net.TCPConn:
		fd, err = c.SyscallConn()
	case *net.UnixConn:
		fd, err = c.SyscallConn()
	}
	if fd == nil || err != nil {
		return c
	}
	raw := &rawConn{Conn: c, fd: fd}
	raw.reading.attempt, raw.writing.attempt = raw.reading.read, raw.writing.write
	return raw
}

type rawConn struct {
	net.Conn
	fd               syscall.RawConn
	reading, writing transfer
}

// transfer is the Read or the Write in progress. It is reused to spare allocations.
type transfer struct {
	mu      sync.Mutex
	attempt func(fd uintptr) (finished bool)
	buffer  []byte
	done    int
	errno   syscall.Errno
}

func (c *rawConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return c.Conn.Read(p)
	}
	n, err := c.reading.run(c.fd.Read, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, c.describe("read", err)
}

func (c *rawConn) Write(p []byte) (int, error) {
	n, err := c.writing.run(c.fd.Write, p)
	return n, c.describe("write", err)
}

// describe words an error as package net does, since net/http and gRPC inspect it.
func (c *rawConn) describe(op string, err error) error {
	if err == nil {
		return nil
	}
	if wrapped, ok := errors.AsType[*net.OpError](err); ok {
		err = wrapped.Err
	} else {
		err = os.NewSyscallError(op, err)
	}
	return &net.OpError{Op: op, Net: c.LocalAddr().Network(), Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (t *transfer) run(untilFinished func(func(uintptr) bool) error, p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buffer, t.done, t.errno = p, 0, 0
	err := untilFinished(t.attempt)
	if t.buffer = nil; err == nil && t.errno != 0 {
		err = t.errno
	}
	return t.done, err
}

func (t *transfer) read(fd uintptr) bool {
	t.call(syscall.SYS_READ, fd)
	return t.errno != syscall.EAGAIN
}

func (t *transfer) write(fd uintptr) bool {
	for t.errno = 0; t.errno == 0 && t.done < len(t.buffer); {
		t.call(syscall.SYS_WRITE, fd)
	}
	return t.errno != syscall.EAGAIN
}

func (t *transfer) call(trap, fd uintptr) {
	rest := t.buffer[t.done:]
	var n uintptr
	for t.errno = syscall.EINTR; t.errno == syscall.EINTR; {
		n, _, t.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)))
	}
	if t.errno == 0 {
		t.done += int(n)
	}
}
