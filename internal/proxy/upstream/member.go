package upstream

import (
	"context"
	"net"
	"path"

	"github.com/quotaproxy/quotaproxy/config"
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
	e, err := config.ParseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	m := &member{endpoint: endpoint, network: e.Network, address: e.Address, authority: e.Address}
	m.secure = e.Scheme == "https" || e.Scheme == "unixs" || haveTLS && e.Scheme != "http"
	if e.Network == "unix" {
		if m.authority = "localhost"; m.secure {
			m.authority = path.Base(e.Address)
		}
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
