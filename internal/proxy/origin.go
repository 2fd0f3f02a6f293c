package proxy

import (
	"net"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Connections and open calls take memory, so each has a limit. If the limits only
// turned newcomers away, one client could fill them and lock everyone else out. So at
// a limit, a newcomer takes the place of a connection from the address that holds the
// most, and is turned away only if that is its own.

var errTooManyCalls = status.Error(codes.Unavailable, "quotaproxy: request not forwarded: limits.max_calls is reached, and this client has the most open")

// origin is one client address. All clients of a Unix socket are one origin.
type origin struct {
	name  string
	conns map[*conn]struct{}
	calls int
}

// origins has every open connection.
type origins struct {
	maxConns, maxCalls int
	metrics            *metrics

	mu           sync.Mutex
	byName       map[string]*origin
	conns, calls int
	accepted     uint64
}

// admit numbers and counts a new connection, unless it must be turned away.
func (all *origins) admit(c *conn) (admitted bool) {
	name, _, _ := net.SplitHostPort(c.caller.address.String())
	all.mu.Lock()
	defer all.mu.Unlock()
	own := all.byName[name]
	if own == nil {
		own = &origin{name: name, conns: map[*conn]struct{}{}}
	}
	if all.conns >= all.maxConns {
		most := all.largest(func(o *origin) int { return len(o.conns) })
		if len(most.conns) <= len(own.conns)+1 {
			return false
		}
		all.displace(most.largest(func(c *conn) int { return -c.calls }), "max_connections")
	}
	all.accepted++
	c.caller.number, c.origin = all.accepted, own
	all.byName[name], own.conns[c] = own, struct{}{}
	all.conns++
	all.metrics.connections.Set(float64(all.conns))
	return true
}

// begin counts a call or a stream of c's. Unless it fails, end must follow.
func (all *origins) begin(c *conn) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if c.origin == nil {
		return errConnectionClosed
	}
	if all.calls >= all.maxCalls {
		most := all.largest(func(o *origin) int { return o.calls })
		if most.calls <= c.origin.calls+1 {
			most = c.origin // whose other connections may yet hold far more than c
		}
		victim := most.largest(func(c *conn) int { return c.calls })
		if most == c.origin && victim.calls <= 2*c.calls+1 {
			return errTooManyCalls
		}
		all.displace(victim, "max_calls")
	}
	all.count(c, 1)
	return nil
}

func (all *origins) end(c *conn) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if c.origin != nil {
		all.count(c, -1)
	}
}

func (all *origins) count(c *conn, calls int) {
	c.calls += calls
	c.origin.calls += calls
	all.calls += calls
}

func (all *origins) displace(c *conn, limit string) {
	all.forgetLocked(c)
	go c.cutOff(limit)
}

// forget stops counting a connection and its calls.
func (all *origins) forget(c *conn) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.forgetLocked(c)
}

func (all *origins) forgetLocked(c *conn) {
	o := c.origin
	if o == nil {
		return
	}
	all.count(c, -c.calls)
	if delete(o.conns, c); len(o.conns) == 0 {
		delete(all.byName, o.name)
	}
	c.origin = nil
	all.conns--
	all.metrics.connections.Set(float64(all.conns))
}

func (all *origins) largest(size func(*origin) int) (most *origin) {
	for _, o := range all.byName {
		if most == nil || size(o) > size(most) {
			most = o
		}
	}
	return most
}

func (o *origin) largest(size func(*conn) int) (most *conn) {
	for c := range o.conns {
		if most == nil || size(c) > size(most) {
			most = c
		}
	}
	return most
}

func (all *origins) list() (conns []*conn) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, o := range all.byName {
		for c := range o.conns {
			conns = append(conns, c)
		}
	}
	return conns
}

func (all *origins) openCalls() float64 {
	all.mu.Lock()
	defer all.mu.Unlock()
	return float64(all.calls)
}
