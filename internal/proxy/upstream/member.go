package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"strconv"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/proxy/socket"
)

// member is one endpoint of etcd.
type member struct {
	endpoint         string // as configured
	network, address string
	authority        string // its host is the name that the member's certificate must bear
	secure           bool
}

// parseMember reads an endpoint as etcd's client does: host:port and unix:// use
// TLS if any TLS file is configured, and the other schemes speak for themselves.
func parseMember(endpoint string, haveTLS bool) (*member, error) {
	scheme, rest, found := strings.Cut(endpoint, "://")
	if !found {
		scheme, rest = "", endpoint
	}
	m := &member{endpoint: endpoint}
	switch scheme {
	case "unix", "unixs":
		if rest == "" {
			return nil, errors.New("the socket has no path")
		}
		m.network, m.address, m.authority = "unix", rest, "localhost"
		if m.secure = haveTLS || scheme == "unixs"; m.secure {
			m.authority = path.Base(rest)
		}
	case "", "http", "https":
		rest = strings.TrimSuffix(rest, "/")
		host, port, err := net.SplitHostPort(rest)
		if err != nil || host == "" || strings.ContainsAny(host, "@/ ") {
			return nil, errors.New("want host:port")
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, fmt.Errorf("%q is not a port", port)
		}
		m.network, m.address, m.authority = "tcp", rest, rest
		m.secure = scheme == "https" || scheme == "" && haveTLS
	default:
		return nil, errors.New("the scheme must be http, https, unix or unixs")
	}
	return m, nil
}

// dial connects directly, whatever HTTP proxy the environment names, and looks
// the host up afresh.
func (m *member) dial(ctx context.Context) (net.Conn, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, m.network, m.address)
	if err != nil {
		return nil, err
	}
	if err := socket.GiveUpAfter(conn, pingTimeout); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return socket.Tune(conn), nil
}

func (m *member) serverName() string {
	if host, _, err := net.SplitHostPort(m.authority); err == nil {
		return host
	}
	return m.authority
}
