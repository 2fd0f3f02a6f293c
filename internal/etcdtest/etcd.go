// Package etcdtest gives tests a real etcd on loopback, and ways to break the
// link to it.
//
// The etcd is embedded, unless QUOTAPROXY_TEST_ETCD names a version: 3.5, 3.6 or
// 3.7. That version's program then runs, from QUOTAPROXY_TEST_ETCD_DIR (default
// .tools/etcd), where it is built when missing.
package etcdtest

import (
	"net"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// Patience bounds every wait in tests. It is long because it only matters when
// a test is about to fail.
const Patience = 60 * time.Second

const maxReply = 1<<31 - 1

// Etcd is a single member.
type Etcd struct {
	URL    string
	Client *clientv3.Client // direct, with no TLS or credentials
	Config *embed.Config

	t    testing.TB
	stop func() // nil while stopped
}

// Start runs an etcd until the test ends. Options may change its configuration.
func Start(t testing.TB, options ...func(*embed.Config)) *Etcd {
	t.Helper()
	e := configure(t, options)
	e.Restart()
	e.Client = Client(t, e.URL)
	return e
}

func configure(t testing.TB, options []func(*embed.Config)) *Etcd {
	t.Helper()
	client := []url.URL{{Scheme: "http", Host: FreeAddr(t)}}
	peer := []url.URL{{Scheme: "http", Host: FreeAddr(t)}}
	cfg := embed.NewConfig()
	cfg.Dir = t.TempDir()
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = client, client
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = peer, peer
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.TickMs, cfg.ElectionMs = 20, 200
	cfg.UnsafeNoFsync = true
	cfg.BcryptCost = 4
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	for _, option := range options {
		option(cfg)
	}
	e := &Etcd{URL: cfg.AdvertiseClientUrls[0].String(), Config: cfg, t: t}
	t.Cleanup(e.Stop)
	return e
}

// Stop ends the member and keeps its data.
func (e *Etcd) Stop() {
	if e.stop != nil {
		e.stop()
		e.stop = nil
	}
}

// Restart starts the member again from Config, on the same addresses.
func (e *Etcd) Restart() {
	e.t.Helper()
	e.Stop()
	if os.Getenv(versionVariable) != "" {
		e.stop = startExternal(e.t, e.Config)
		return
	}
	grpcServers := make(chan *grpc.Server, 2*len(e.Config.ListenClientUrls)) // with TLS and without
	e.Config.GRPCAdditionalServerOptions = append(e.Config.GRPCAdditionalServerOptions, grpc.WaitForHandlers(true))
	e.Config.ServiceRegister = func(s *grpc.Server) { grpcServers <- s }
	server, err := embed.StartEtcd(e.Config)
	if err != nil {
		e.t.Fatalf("start etcd: %v", err)
	}
	e.stop = func() {
		// Close would wait for open streams, and a call that comes after HardStop panics.
		for len(grpcServers) > 0 {
			(<-grpcServers).Stop()
		}
		server.Server.HardStop()
		server.Close()
	}
	select {
	case <-server.Server.ReadyNotify():
	case <-time.After(Patience):
		e.t.Fatal("etcd did not become ready")
	}
}

// Client connects etcd's own client to url until the test ends.
func Client(t testing.TB, url string) *clientv3.Client {
	t.Helper()
	c, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, Logger: zap.NewNop(), MaxCallSendMsgSize: 64 << 20})
	if err != nil {
		t.Fatalf("connect to %s: %v", url, err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Conn connects plain gRPC, which neither retries nor translates errors.
func Conn(t testing.TB, url string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(strings.TrimPrefix(url, "http://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)))
	if err != nil {
		t.Fatalf("connect to %s: %v", url, err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Eventually polls until check returns nil, and fails the test after Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("listen: %v", err)
	}
	return l
}
