// Package upstream connects the proxy to etcd.
//
// A member is one of the configured endpoints. All traffic goes to one of them,
// the current member, until health checks show that another is clearly
// healthier. An identity is who a call is to etcd: the certificate on its connection,
// or none. A link is one identity's connections to the current member. The
// login is the proxy's own user name and password, and the token they earn.
//
// No call is sent twice, unless etcd's answer proves that it did not run.
package upstream

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/proxy/certfile"
)

// Cluster is the way to one etcd cluster. It is safe for concurrent use.
type Cluster struct {
	log     *zap.Logger
	members []*member
	roots   *certfile.Pool // nil: the system's
	own     *identity
	login   *login // nil without a user name
	// forward gives the identity and the connection for a client's calls.
	forward func(peer *x509.Certificate) (*identity, grpc.ClientConnInterface, error)
	lends   func() bool // see Lends; nil if never
	health  *health     // nil with one member
	serving bool        // for a running proxy, not a command

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	background sync.WaitGroup

	mu      sync.Mutex
	current atomic.Pointer[member] // written under mu
	linked  map[*identity]struct{} // those that have a link
}

// Open prepares the proxy's connections. It does not wait for etcd.
func Open(cfg config.Etcd, log *zap.Logger) (*Cluster, error) {
	c, err := newCluster(cfg.Endpoints, cfg.TLS, cfg.Forward.CertFile != "" || cfg.Forward.CertsDir != "", log)
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	if cfg.Username != "" {
		password := func() (string, error) { return readPassword(cfg.PasswordFile) }
		if _, err := password(); err != nil {
			return nil, err
		}
		c.login = newLogin(c.own, cfg.Username, password)
	}
	if err := c.setForward(cfg.Forward); err != nil {
		return nil, fmt.Errorf("etcd.forward: %w", err)
	}
	c.serving = true
	c.start()
	return c, nil
}

// Client is what a command needs to reach etcd: etcdctl's flags.
type Client struct {
	Endpoints                 []string
	CAFile, CertFile, KeyFile string
	Username, Password        string
}

// Dial prepares a command's connection, which is Own. It does not wait for etcd.
func Dial(client Client, log *zap.Logger) (*Cluster, error) {
	files := config.ClientTLS{CAFile: client.CAFile, CertFile: client.CertFile, KeyFile: client.KeyFile}
	c, err := newCluster(client.Endpoints, files, false, log)
	if err != nil {
		return nil, err
	}
	if client.Username != "" {
		c.login = newLogin(c.own, client.Username, func() (string, error) { return client.Password, nil })
	}
	if err := c.setForward(config.Forward{}); err != nil {
		return nil, err
	}
	c.start()
	return c, nil
}

func newCluster(endpoints []string, files config.ClientTLS, forwardsCertificates bool, log *zap.Logger) (*Cluster, error) {
	if len(endpoints) == 0 {
		return nil, errors.New("no endpoints")
	}
	if log == nil {
		log = zap.NewNop()
	}
	c := &Cluster{log: log, linked: map[*identity]struct{}{}}
	for _, endpoint := range endpoints {
		m, err := parseMember(endpoint, forwardsCertificates || files != config.ClientTLS{})
		if err != nil {
			return nil, fmt.Errorf("endpoint: %w", err)
		}
		c.members = append(c.members, m)
	}
	c.current.Store(c.members[0])

	var err error
	if files.CAFile != "" {
		if c.roots, err = certfile.LoadPool(files.CAFile, log); err != nil {
			return nil, fmt.Errorf("CA: %w", err)
		}
	}
	c.own = &identity{cluster: c}
	if files.CertFile != "" || files.KeyFile != "" {
		if c.own.pair, err = certfile.LoadPair(files.CertFile, files.KeyFile, nil, log); err != nil {
			return nil, fmt.Errorf("client certificate: %w", err)
		}
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

func (c *Cluster) start() {
	if len(c.members) > 1 {
		c.health = newHealth(c)
		c.background.Go(c.health.run)
	}
}

// Own is the connection for the proxy's own calls. It logs in when it needs to.
func (c *Cluster) Own() grpc.ClientConnInterface {
	if c.login != nil {
		return c.login
	}
	return c.own
}

// User names whom etcd takes Own's calls to be from, or is empty for nobody.
func (c *Cluster) User() string {
	switch {
	case c.login != nil:
		return c.login.user
	case c.own.pair != nil:
		if leaf := c.own.pair.Current().Leaf; leaf != nil {
			return leaf.Subject.CommonName
		}
	}
	return ""
}

// For returns the connection for a client's call. peer is the client's verified
// certificate, or nil. The error is a gRPC status meant for that client.
func (c *Cluster) For(peer *x509.Certificate) (grpc.ClientConnInterface, error) {
	_, conn, err := c.forward(peer)
	return conn, err
}

// Endpoint names the current member.
func (c *Cluster) Endpoint() string { return c.current.Load().endpoint }

// Close ends every call and stream with Unavailable.
func (c *Cluster) Close() error {
	c.cancel()
	for _, l := range c.unlinkAll(c.current.Load()) {
		l.close()
	}
	c.background.Wait()
	return nil
}

// unlinkAll sends later calls to next, and returns the links for the caller to close.
func (c *Cluster) unlinkAll(next *member) []*link {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current.Store(next)
	links := make([]*link, 0, len(c.linked))
	for id := range c.linked {
		links = append(links, id.link.Swap(nil))
	}
	clear(c.linked)
	return links
}
