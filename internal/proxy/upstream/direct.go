package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
)

// Endpoints returns the configured endpoints.
func (c *Cluster) Endpoints() []string {
	endpoints := make([]string, len(c.members))
	for i, m := range c.members {
		endpoints[i] = m.endpoint
	}
	return endpoints
}

// Direct is one connection to one endpoint, under the proxy's own identity.
//
// It never connects a second time. The endpoint may be a load balancer, which
// would hand a new connection to another member, and calls such as Defragment
// do not say which member they reached. So whatever an answer has told about the
// process at the other end stays true for as long as calls succeed.
type Direct struct {
	grpc.ClientConnInterface

	member *member
	conn   *grpc.ClientConn
	web    *http.Transport
	dialed atomic.Bool
}

// Direct prepares a connection to endpoint, which need not be a configured one.
// The caller must close it.
func (c *Cluster) Direct(endpoint string) (*Direct, error) {
	m, err := c.memberAt(endpoint)
	if err != nil {
		return nil, fmt.Errorf("endpoint %q: %w", endpoint, err)
	}
	d := &Direct{member: m, web: c.own.transport(m)}
	if d.conn, err = c.own.dial(m, callWindow, 0, grpc.WithContextDialer(d.dialOnce)); err != nil {
		return nil, err
	}
	if d.ClientConnInterface = d.conn; c.login != nil {
		l := newLogin(d.conn, c.login.user, c.login.password)
		l.voter, d.ClientConnInterface = c.own, l
	}
	return d, nil
}

func (d *Direct) dialOnce(ctx context.Context, _ string) (net.Conn, error) {
	if d.dialed.Swap(true) {
		return nil, errors.New("the connection was lost")
	}
	return d.member.dial(ctx)
}

// Lost reports whether the connection has failed, so that a new Direct is needed.
// It must not be asked while a call is under way.
func (d *Direct) Lost() bool { return d.dialed.Load() && d.conn.GetState() != connectivity.Ready }

// Close hangs up.
func (d *Direct) Close() {
	_ = d.conn.Close()
	d.web.CloseIdleConnections()
}

func (c *Cluster) memberAt(endpoint string) (*member, error) {
	if i := slices.Index(c.Endpoints(), endpoint); i >= 0 {
		return c.members[i], nil
	}
	onlyTLS := !slices.ContainsFunc(c.members, func(m *member) bool { return !m.secure })
	m, err := parseMember(endpoint, onlyTLS)
	if err == nil && onlyTLS && !m.secure {
		// A URL that etcd advertises must not make us send a password in the clear.
		return nil, errors.New("it has no TLS, and the configured endpoints do")
	}
	return m, err
}
