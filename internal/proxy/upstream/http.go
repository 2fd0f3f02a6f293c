package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"strings"
)

// HTTP sends a GET for path, which may have a query, to the current member. It
// carries the certificate that For would use for peer, and no header of the
// client's. The caller closes the body. If peer is refused, the error is For's.
func (c *Cluster) HTTP(ctx context.Context, peer *x509.Certificate, path string) (*http.Response, error) {
	id, _, err := c.forward(peer)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(path, "/") {
		return nil, fmt.Errorf("path %q does not start with /", path)
	}
	m := c.current.Load()
	transport := id.transport(m)
	transport.DisableKeepAlives = true
	return m.get(ctx, transport, path)
}

// transport leads to m alone, under the identity's certificate.
func (id *identity) transport(m *member) *http.Transport {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		conn, err := m.dial(ctx)
		if err != nil || !m.secure {
			return conn, err
		}
		secured := tls.Client(conn, id.tlsConfig(m))
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return secured, nil
	}
	return &http.Transport{DialContext: dial, DialTLSContext: dial, DisableCompression: true, IdleConnTimeout: idleTimeout}
}

func (m *member) get(ctx context.Context, transport *http.Transport, path string) (*http.Response, error) {
	scheme := "http://"
	if m.secure {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+m.authority+path, nil)
	if err != nil {
		return nil, err
	}
	// A transport, unlike a client, follows no redirect.
	return transport.RoundTrip(request)
}
