package upstream

import (
	"context"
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
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			return m.dial(ctx)
		},
		TLSHandshakeTimeout: connectTimeout,
		DisableKeepAlives:   true,
		DisableCompression:  true,
	}
	scheme := "http://"
	if m.secure {
		scheme, transport.TLSClientConfig = "https://", id.tlsConfig(m)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+m.authority+path, nil)
	if err != nil {
		return nil, err
	}
	// A transport, unlike a client, follows no redirect.
	return transport.RoundTrip(request)
}
