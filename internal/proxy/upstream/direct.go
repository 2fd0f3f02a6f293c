package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/quotaproxy/quotaproxy/config"
)

// Endpoints returns the configured endpoints.
func (c *Cluster) Endpoints() []string {
	endpoints := make([]string, len(c.members))
	for i, m := range c.members {
		endpoints[i] = m.endpoint
	}
	return endpoints
}

// Direct returns a Cluster whose Own has c's credentials and reaches only
// endpoint, which need not be a configured one. The caller must close it.
func (c *Cluster) Direct(endpoint string) (*Cluster, error) {
	m, err := c.memberAt(endpoint)
	if err != nil {
		return nil, fmt.Errorf("endpoint %q: %w", endpoint, err)
	}
	d := &Cluster{log: c.log, members: []*member{m}, roots: c.roots, linked: map[*identity]struct{}{}}
	d.current.Store(m)
	d.own = &identity{cluster: d, pair: c.own.pair}
	if c.login != nil {
		d.login = newLogin(d.own, c.login.user, c.login.password)
	}
	d.ctx, d.cancel = context.WithCancel(c.ctx)
	return d, d.setForward(config.Forward{})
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
