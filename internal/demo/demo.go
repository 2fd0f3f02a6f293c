// Package demo runs the proxy on an embedded etcd and walks through what it does.
package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"syscall"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/server"
)

//go:embed rules.yaml
var rules string

// etcdQuota is small, so that a runaway writer reaches the brake in a moment.
const etcdQuota = 32 << 20

// Options configures Run.
type Options struct {
	Listen, AdminListen string
	Program             string // how the user runs quotaproxy
	Out                 io.Writer
}

// Run gives the tour and then serves until ctx ends.
func Run(ctx context.Context, o Options) error {
	cfg, err := config.Parse([]byte(rules))
	if err != nil {
		return err
	}
	if cfg.Listen = o.Listen; cfg.WatchOnly() {
		return errors.New("the demo shows refusals, so it needs an address in --listen")
	}
	if o.AdminListen == "" {
		return errors.New("the demo needs an address in --admin-listen")
	}
	dir, err := os.MkdirTemp("", "quotaproxy-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	etcd, err := startEtcd(dir)
	if err != nil {
		return fmt.Errorf("start the embedded etcd: %w", err)
	}
	defer etcd.Close()
	etcdURL := urlOf(etcd.Clients[0].Addr())

	cfg.Admin.Listen, cfg.Etcd.Endpoints, cfg.DataDir = o.AdminListen, []string{etcdURL}, "off"
	s, err := server.Start(server.Options{Config: cfg})
	if err != nil {
		if errors.Is(err, syscall.EADDRINUSE) {
			err = fmt.Errorf("%w (choose other addresses with --listen and --admin-listen)", err)
		}
		return err
	}
	defer s.Stop()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{urlOf(s.ClientAddr())}, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	defer client.Close()

	t := tour{out: o.Out, client: client, enforcer: s.Enforcer()}
	if err := t.give(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	if ctx.Err() == nil {
		t.suggest(o.Program, urlOf(s.ClientAddr()), urlOf(s.AdminAddr()), etcdURL)
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-s.Failed():
		return err
	}
}

func startEtcd(dir string) (*embed.Etcd, error) {
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg := embed.NewConfig()
	cfg.Dir = dir
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = anyPort, anyPort
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = anyPort, anyPort
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.QuotaBackendBytes = etcdQuota
	cfg.EnableGRPCGateway = false
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return nil, err
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return etcd, nil
	case err := <-etcd.Err():
		etcd.Close()
		return nil, err
	}
}

func urlOf(addr net.Addr) string {
	if addr.Network() == "unix" {
		return "unix://" + addr.String()
	}
	return "http://" + addr.String()
}
