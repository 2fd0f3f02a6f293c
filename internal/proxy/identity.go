package proxy

import (
	"cmp"
	"hash/maphash"
	"net"
	"sync"
	"unique"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// This file names clients, for `top`. Nothing is decided by these names.

const maxLogins = 4096

var tokenSeed = maphash.MakeSeed()

// logins has the users of the latest tokens that etcd gave out through this proxy.
// It keeps a token's hash, never the token.
type logins struct {
	mu            sync.Mutex
	latest, older map[uint64]string
}

// note remembers the user of an Authenticate that etcd has accepted.
func (l *logins) note(c *call) {
	var request pb.AuthenticateRequest
	var reply pb.AuthenticateResponse
	if c.request.decode(&request) != nil || c.reply.decode(&reply) != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == nil || len(l.latest) >= maxLogins {
		l.latest, l.older = map[uint64]string{}, l.latest
	}
	l.latest[maphash.String(tokenSeed, reply.Token)] = keyspace.Shorten(keyspace.Escape([]byte(request.Name)))
}

func (l *logins) user(token uint64) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.latest[token], l.older[token])
}

// named is who a connection's caller is while it sends one token.
type named struct {
	token  uint64 // its hash, or 0 with none
	client enforce.Client
}

// clientOf takes no lock and no memory, unless the connection's token has changed.
func (s *Server) clientOf(c *call) enforce.Client {
	var token uint64
	if t := c.token(); t != "" {
		token = maphash.String(tokenSeed, t)
	}
	if last := c.caller.named.Load(); last != nil && last.token == token {
		return last.client
	}
	host, _, _ := net.SplitHostPort(c.caller.address.String())
	id := enforce.Identity{Address: cmp.Or(host, c.caller.address.Network()), User: s.logins.user(token)}
	if c.caller.cert != nil {
		id.Certificate = keyspace.Shorten(keyspace.Escape([]byte(c.caller.cert.Subject.CommonName)))
	}
	client := unique.Make(id)
	c.caller.named.Store(&named{token, client})
	return client
}

// token returns the token that etcd reads, if there is one.
func (c *call) token() string {
	for _, name := range [...]string{rpctypes.TokenFieldNameGRPC, rpctypes.TokenFieldNameSwagger} {
		if tokens := c.md[name]; len(tokens) > 0 {
			return tokens[0]
		}
	}
	return ""
}
