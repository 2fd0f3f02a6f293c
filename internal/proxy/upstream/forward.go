package upstream

import (
	"context"
	"crypto/x509"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/proxy/certfile"
)

var errNoCertificate = status.Error(codes.Unauthenticated, "quotaproxy: a verified client certificate is required")

// setForward decides who clients' calls are to etcd. They never share the
// proxy's own connections, so no load of theirs can queue ahead of accounting.
func (c *Cluster) setForward(cfg config.Forward) error {
	switch cfg.Identity {
	case "", "none":
		return c.forwardNone(cfg)
	case "shared":
		c.forwardShared()
		return nil
	case "client":
		return c.forwardClient(cfg.CertsDir)
	}
	return fmt.Errorf("identity %q: want none, shared or client", cfg.Identity)
}

// Lends reports whether some client's calls can reach etcd as the proxy's own user.
func (c *Cluster) Lends() bool { return c.lends != nil && c.lends() }

func (c *Cluster) forwardNone(cfg config.Forward) (err error) {
	id := &identity{cluster: c}
	if cfg.CertFile != "" || cfg.KeyFile != "" {
		if id.pair, err = certfile.LoadPair(cfg.CertFile, cfg.KeyFile, nameless, c.log); err != nil {
			return err
		}
	}
	c.forward = func(*x509.Certificate) (*identity, grpc.ClientConnInterface, error) { return id, id, nil }
	return nil
}

func nameless(cert *x509.Certificate) error {
	if name := cert.Subject.CommonName; name != "" {
		return fmt.Errorf("the certificate has the CN %q, and etcd would give that user's rights to every caller without a token: "+
			"use one with no CN, or choose identity shared or client", name)
	}
	return nil
}

func (c *Cluster) forwardShared() {
	id := &identity{cluster: c, pair: c.own.pair}
	c.lends = func() bool { return true }
	var conn grpc.ClientConnInterface = id
	if c.login != nil {
		conn = &lentLogin{bare: id, login: newLogin(id, c.login.user, c.login.password)}
	}
	c.forward = func(peer *x509.Certificate) (*identity, grpc.ClientConnInterface, error) {
		if peer == nil {
			return nil, nil, errNoCertificate
		}
		return id, conn, nil
	}
}

func (c *Cluster) forwardClient(dir string) error {
	for _, m := range c.members {
		if !m.secure {
			return fmt.Errorf("identity client needs TLS to etcd, and endpoint %q has none", m.endpoint)
		}
	}
	t, err := newTenants(c, dir)
	if err != nil {
		return fmt.Errorf("certs_dir: %w", err)
	}
	c.background.Go(t.run)
	c.lends = func() bool {
		certFile, _ := t.files(c.User())
		return !missing(certFile)
	}
	c.forward = func(peer *x509.Certificate) (*identity, grpc.ClientConnInterface, error) {
		if peer == nil {
			return nil, nil, errNoCertificate
		}
		id, err := t.identity(peer.Subject.CommonName)
		if err != nil {
			return nil, nil, err
		}
		return id, id, nil
	}
	return nil
}

// lentLogin adds the proxy's token to the calls that bring none of their own.
type lentLogin struct {
	bare  *identity
	login *login
}

func (l *lentLogin) choose(ctx context.Context, method string) grpc.ClientConnInterface {
	md, _ := metadata.FromOutgoingContext(ctx)
	if len(md[rpctypes.TokenFieldNameGRPC]) > 0 || len(md[rpctypes.TokenFieldNameSwagger]) > 0 || method == pb.Auth_Authenticate_FullMethodName {
		return l.bare
	}
	return l.login
}

func (l *lentLogin) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	return l.choose(ctx, method).Invoke(ctx, method, request, reply, opts...)
}

func (l *lentLogin) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return l.choose(ctx, method).NewStream(ctx, desc, method, opts...)
}
