package kubeadm

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// installedConfig returns nil if the node has no file that can be used.
func (n Node) installedConfig() *config.Config {
	text, err := os.ReadFile(n.path(configFile))
	if err != nil {
		return nil
	}
	cfg, _ := config.Parse(text)
	return cfg
}

// addresses is where the proxy may listen. They show it in a flag that was set by hand.
type addresses []string

func (n Node) proxyAddresses() addresses {
	if cfg := n.installedConfig(); cfg != nil {
		return addresses{config.Default().Listen, listener.Reachable(cfg.Listen)}
	}
	return addresses{config.Default().Listen}
}

func (a addresses) has(url string) bool {
	endpoint, _ := config.ParseEndpoint(strings.Replace(url, "//localhost:", "//127.0.0.1:", 1))
	return slices.Contains(a, endpoint.Address)
}

// directRoute returns kube-apiserver's way to etcd without the proxy.
func (n Node) directRoute(m manifest) (route, error) {
	r, proxy := m.unswitched(), n.proxyAddresses()
	servers := slices.DeleteFunc(r.list(), proxy.has)
	if n.EtcdServers != "" {
		servers = strings.Split(n.EtcdServers, ",")
	}
	// A switch by hand left no record.
	if cfg := n.installedConfig(); len(servers) == 0 && cfg != nil {
		servers = cfg.Etcd.Endpoints
	}
	if etcd, err := n.readManifest(etcdManifest); len(servers) == 0 && err == nil {
		servers = strings.Split(etcd.flag("listen-client-urls"), ",")[:1]
	}
	if len(servers) == 0 {
		return r, fmt.Errorf("%s names only the proxy, and nothing on this node says where etcd is: give --etcd-servers", m.path)
	}
	for _, server := range servers {
		if endpoint, err := config.ParseEndpoint(server); err != nil {
			return r, fmt.Errorf("--etcd-servers: %w", err)
		} else if endpoint.Network != "tcp" || proxy.has(server) {
			return r, fmt.Errorf("--etcd-servers: %s is not a TCP address of etcd itself", server)
		}
	}
	r.Servers = strings.Join(servers, ",")
	return r, nil
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(url string) bool { return slices.Contains(b, url) })
}

// try reads from etcd over a route, with kube-apiserver's certificate.
func (m manifest) try(ctx context.Context, r route) error {
	etcd, err := upstream.Dial(upstream.Client{Endpoints: r.list(), CAFile: r.CAFile, CertFile: m.flag("etcd-certfile"), KeyFile: m.flag("etcd-keyfile")}, nil)
	if err != nil {
		return err
	}
	defer etcd.Close()
	if _, err := pb.NewKVClient(etcd.Own()).Range(ctx, &pb.RangeRequest{Key: []byte(m.prefix() + "/health"), CountOnly: true}); err != nil {
		return fmt.Errorf("kube-apiserver could not read through %s: %w", r.Servers, err)
	}
	return nil
}

// probe tries each of a route's servers for a moment, and fails if none answers.
func (m manifest) probe(ctx context.Context, r route) (err error) {
	for _, server := range r.list() {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		err = m.try(ctx, route{server, r.CAFile})
		if cancel(); err == nil {
			break
		}
	}
	return err
}

// root is what all of kube-apiserver's keys begin with.
func (m manifest) root() string {
	var cluster keyspace.Kubernetes
	if prefix := m.flag("etcd-prefix"); prefix != "" {
		cluster.Prefixes = []string{prefix}
	}
	return cluster.Roots()[0]
}

func (m manifest) prefix() string { return "/" + strings.Trim(m.root(), "/") }
