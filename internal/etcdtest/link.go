package etcdtest

import (
	"net"
	"strings"
	"sync"
	"testing"
)

// Link is a TCP relay that a test can cut or freeze.
type Link struct {
	URL string // use this in place of the target

	target string
	mu     sync.Mutex
	thawed *sync.Cond
	frozen bool
	cut    bool
	conns  map[net.Conn]struct{}
}

// NewLink relays to targetURL until the test ends.
func NewLink(t testing.TB, targetURL string) *Link {
	t.Helper()
	scheme, target, _ := strings.Cut(targetURL, "://")
	listener := listen(t)
	l := &Link{URL: scheme + "://" + listener.Addr().String(), target: target, conns: map[net.Conn]struct{}{}}
	l.thawed = sync.NewCond(&l.mu)
	t.Cleanup(func() {
		_ = listener.Close()
		l.Cut()
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(conn)
		}
	}()
	return l
}

// Cut closes every connection, and closes new ones at once until Resume.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut, l.frozen = true, false
	for conn := range l.conns {
		_ = conn.Close()
	}
	clear(l.conns)
	l.thawed.Broadcast()
}

// Freeze holds all bytes back, without closing anything, until Resume.
func (l *Link) Freeze() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frozen = true
}

// Resume undoes Cut and Freeze.
func (l *Link) Resume() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut, l.frozen = false, false
	l.thawed.Broadcast()
}

func (l *Link) relay(down net.Conn) {
	up, err := net.Dial("tcp", l.target)
	if err != nil {
		_ = down.Close()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut {
		_, _ = down.Close(), up.Close()
		return
	}
	l.conns[down], l.conns[up] = struct{}{}, struct{}{}
	go l.copy(up, down)
	go l.copy(down, up)
}

func (l *Link) copy(to, from net.Conn) {
	defer func() {
		_ = to.Close()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, to)
	}()
	buf := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buf)
		l.mu.Lock()
		for l.frozen {
			l.thawed.Wait()
		}
		l.mu.Unlock()
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}
