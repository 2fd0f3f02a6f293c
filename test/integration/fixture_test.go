// Package integration holds the whole proxy to its promises, in front of a real etcd.
package integration

import (
	"context"
	"errors"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/server"
)

type fixture struct {
	*testing.T
	ctx     context.Context
	etcd    *etcdtest.Etcd
	server  *server.Server
	direct  *clientv3.Client
	proxied *clientv3.Client
}

func startEtcd(t *testing.T, options ...func(*embed.Config)) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), 3*etcdtest.Patience)
	t.Cleanup(cancel)
	etcd := etcdtest.Start(t, options...)
	return &fixture{T: t, ctx: ctx, etcd: etcd, direct: etcd.Client}
}

func (f *fixture) startProxy(yaml string) *fixture {
	f.Helper()
	cfg, err := config.Parse([]byte(yaml))
	f.check(err)
	cfg.Listen, cfg.Admin.Listen, cfg.Etcd.Endpoints = "127.0.0.1:0", "127.0.0.1:0", []string{f.etcd.URL}
	f.server, err = server.Start(server.Options{Config: cfg})
	f.check(err)
	f.Cleanup(f.server.Stop)
	f.proxied = etcdtest.Client(f.T, "http://"+f.server.ClientAddr().String())
	f.awaitFresh()
	return f
}

func (f *fixture) awaitFresh() {
	f.Helper()
	etcdtest.Eventually(f.T, "a fresh ledger", func() error {
		err := f.server.Enforcer().CatchUp(f.ctx)
		return errors.Join(err, f.server.Enforcer().Health().Cause)
	})
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) group(name string) enforce.GroupReport {
	f.Helper()
	f.awaitFresh()
	g, _, _ := f.server.Enforcer().Group(name)
	return g
}

func (f *fixture) do(client *clientv3.Client, ops ...clientv3.Op) {
	f.Helper()
	for _, op := range ops {
		_, err := client.Do(f.ctx, op)
		f.check(err)
	}
}

func txn(ops ...clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, ops, nil) }

func (f *fixture) refused(op clientv3.Op) {
	f.Helper()
	if _, err := f.proxied.Do(f.ctx, op); !etcdtest.IsRefusal(err) {
		f.Fatalf("got %v, want a refusal", err)
	}
}
