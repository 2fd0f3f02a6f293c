package etcdtest

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

// Link is a TCP relay that a test can cut, freeze or delay.
type Link struct {
	URL string // use this in place of the target

	target string
	mu     sync.Mutex
	thawed *sync.Cond
	frozen bool
	cut    bool
	held   bool
	delay  time.Duration
	conns  map[net.Conn]bool // true if it leads to a client that watches every key
}

// NewLink relays to targetURL until the test ends.
func NewLink(t testing.TB, targetURL string) *Link {
	t.Helper()
	scheme, target, _ := strings.Cut(targetURL, "://")
	listener := listen(t)
	l := &Link{URL: scheme + "://" + listener.Addr().String(), target: target, conns: map[net.Conn]bool{}}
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
	l.cut, l.frozen, l.held = true, false, false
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

// HoldWatch holds back what etcd sends on each plain-text connection that has a
// watch of every key, until Resume. The follower's is one, and has it to itself.
func (l *Link) HoldWatch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = true
}

// Delay makes all that etcd sends arrive late by d, until Resume.
func (l *Link) Delay(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay = d
}

// Resume undoes Cut, Freeze, HoldWatch and Delay.
func (l *Link) Resume() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut, l.frozen, l.held, l.delay = false, false, false, 0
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
	l.conns[down], l.conns[up] = false, false
	go l.copy(up, down, true)
	go l.copy(down, up, false)
}

func (l *Link) copy(to, from net.Conn, requests bool) {
	defer func() {
		_ = to.Close()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, to)
	}()
	buf := make([]byte, 32<<10)
	delivered := make(chan struct{}) // closed when all that was delayed so far has been written
	close(delivered)
	defer func() { <-delivered }()
	for {
		n, readErr := from.Read(buf)
		watches := requests && watchesEveryKey(buf[:n])
		l.mu.Lock()
		if _, open := l.conns[from]; open && watches {
			l.conns[from] = true
		}
		for l.frozen || l.held && l.conns[to] {
			l.thawed.Wait()
		}
		delay := l.delay
		l.mu.Unlock()
		if delay > 0 && !requests && readErr == nil {
			earlier, next, late := delivered, make(chan struct{}), bytes.Clone(buf[:n])
			delivered = next
			time.AfterFunc(delay, func() {
				defer close(next)
				<-earlier
				_, _ = to.Write(late) // if this fails, the other direction ends both
			})
			continue
		}
		<-delivered
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// watchesEveryKey looks for a key and a range end of 0 inside field 1 of a
// message. That is a WatchRequest: a Range has them at the top.
func watchesEveryKey(request []byte) bool {
	before, _, found := bytes.Cut(request, []byte("\x0a\x01\x00\x12\x01\x00"))
	return found && len(before) >= 2 && before[len(before)-2] == 0x0a
}
