package upstream

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestEndpointForms(t *testing.T) {
	for _, tc := range []struct {
		endpoint string
		haveTLS  bool
		want     string // network, address, server name, TLS
	}{
		{"http://etcd:2379/", true, "tcp etcd:2379 etcd false"},
		{"https://[::1]:2379", false, "tcp [::1]:2379 ::1 true"},
		{"etcd:2379", false, "tcp etcd:2379 etcd false"},
		{"etcd:2379", true, "tcp etcd:2379 etcd true"},
		{"unix:///run/etcd.sock", false, "unix /run/etcd.sock localhost false"},
		{"unix://localhost:2379", true, "unix localhost:2379 localhost true"},
		{"unixs:///run/etcd.sock", false, "unix /run/etcd.sock etcd.sock true"},
	} {
		m, err := parseMember(tc.endpoint, tc.haveTLS)
		must(t, err)
		if got := fmt.Sprintf("%s %s %s %v", m.network, m.address, m.serverName(), m.secure); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.endpoint, got, tc.want)
		}
	}
}

func TestBadConfigurationNamesTheCause(t *testing.T) {
	ca := certtest.NewCA(t)
	named, other := ca.Issue("proxy"), ca.Issue("other")
	plain, secure := []string{"http://127.0.0.1:1"}, []string{"https://127.0.0.1:1"}
	for want, cfg := range map[string]config.Etcd{
		"no endpoints":        {},
		"scheme must be":      {Endpoints: []string{"dns://etcd:2379"}},
		"want host:port":      {Endpoints: []string{"http://etcd"}},
		"is not a port":       {Endpoints: []string{"http://etcd:2379/v3"}},
		"has no path":         {Endpoints: []string{"unix://"}},
		"no PEM certificate":  {Endpoints: secure, TLS: config.ClientTLS{CAFile: named.KeyFile}},
		"given together":      {Endpoints: secure, TLS: config.ClientTLS{CertFile: named.CertFile}},
		"does not match":      {Endpoints: secure, TLS: config.ClientTLS{CertFile: named.CertFile, KeyFile: other.KeyFile}},
		"is empty":            {Endpoints: plain, Username: "u", PasswordFile: passwordFile(t, "")},
		`has the CN "proxy"`:  {Endpoints: secure, Forward: config.Forward{CertFile: named.CertFile, KeyFile: named.KeyFile}},
		"needs TLS to etcd":   {Endpoints: plain, Forward: config.Forward{Identity: "client", CertsDir: t.TempDir()}},
		"is not a directory":  {Endpoints: secure, Forward: config.Forward{Identity: "client", CertsDir: ca.File}},
		"want none, shared o": {Endpoints: plain, Forward: config.Forward{Identity: "mine"}},
	} {
		if _, err := Open(cfg, zap.NewNop()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestUnixSockets(t *testing.T) {
	t.Parallel()
	// t.TempDir can be too long for a socket's path.
	dir, err := os.MkdirTemp("", "upstream")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	plain, secure := url.URL{Scheme: "unix", Path: filepath.Join(dir, "plain")}, url.URL{Scheme: "unixs", Path: filepath.Join(dir, "localhost")}
	etcd := startSecured(t, func(cfg *embed.Config) { cfg.ListenClientUrls = append(cfg.ListenClientUrls, plain, secure) })
	overTLS := etcd.as("proxy")
	overTLS.Endpoints, overTLS.Forward.Identity = []string{secure.String()}, "shared"

	for _, c := range []*Cluster{openPlain(t, plain.String()), open(t, overTLS)} {
		must(t, put(patient(t), c.Own(), "k"))
		response, err := c.HTTP(patient(t), etcd.ca.Issue("caller").Leaf, "/version")
		must(t, err)
		body, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if err != nil || !strings.Contains(string(body), "etcdserver") {
			t.Errorf("%s/version: %q, %v", c.Endpoint(), body, err)
		}
	}
}

func TestNeverSentIsToldFromUnknown(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	ctx, conn := patient(t), openPlain(t, link.URL).Own()

	link.Cut()
	_, streamErr := pb.NewWatchClient(conn).Watch(ctx)
	for _, err := range []error{put(ctx, conn, "k"), streamErr} {
		wantCode(t, err, codes.Unavailable)
		if !NeverSent(err) || !strings.Contains(err.Error(), "quotaproxy: cannot reach etcd") {
			t.Errorf("with etcd down: %v, NeverSent=%v", err, NeverSent(err))
		}
	}

	link.Resume()
	etcdtest.Eventually(t, "the reconnect", func() error { return put(ctx, conn, "k") })
	err := put(ctx, conn, "")
	wantEtcdError(t, err, rpctypes.ErrGRPCEmptyKey)
	if NeverSent(err) {
		t.Error("etcd's own answer counts as never sent")
	}

	link.Freeze()
	hurried, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err = put(hurried, conn, "k")
	wantCode(t, err, codes.DeadlineExceeded)
	if NeverSent(err) {
		t.Error("a write that left counts as never sent")
	}
}

func TestCloseEndsCallsWithUnavailableAndLeavesNothing(t *testing.T) {
	etcd := etcdtest.Start(t)
	ctx := patient(t)
	_, err := etcd.Client.Put(ctx, "k", "v")
	must(t, err)
	before := goleak.IgnoreCurrent()
	c := openPlain(t, etcd.URL, etcd.URL)
	stream := watch(ctx, t, c.Own(), "k")
	must(t, put(ctx, connFor(t, c, nil), "other"))

	must(t, c.Close())
	_, err = stream.Recv()
	wantCode(t, err, codes.Unavailable)
	wantCode(t, put(ctx, c.Own(), "k"), codes.Unavailable)
	goleak.VerifyNone(t, before)
}

func TestStalledWatchHoldsUpNobody(t *testing.T) {
	t.Parallel()
	ctx, conn := patient(t), openPlain(t, etcdtest.Start(t).URL).Own()
	watch(ctx, t, conn, "big") // never read
	reader := watch(ctx, t, conn, "big")
	const size = 1 << 20
	for range connectionWindow/size + 4 {
		_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte("big"), Value: make([]byte, size)})
		must(t, err)
		wantEvent(t, reader)
	}
}

func TestReplyPassesGRPCsDefaultLimit(t *testing.T) {
	t.Parallel()
	ctx, kv := patient(t), pb.NewKVClient(openPlain(t, etcdtest.Start(t).URL).Own())
	for i := range byte(6) {
		_, err := kv.Put(ctx, &pb.PutRequest{Key: []byte{'k', i}, Value: make([]byte, 1<<20)})
		must(t, err)
	}
	reply, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l")})
	if err != nil || len(reply.Kvs) != 6 {
		t.Fatalf("got %d keys, %v", len(reply.GetKvs()), err)
	}
}

func TestStreamLimitStarvesNeitherCallsNorStreams(t *testing.T) {
	t.Parallel()
	const limit = 4
	etcd := etcdtest.Start(t, func(cfg *embed.Config) { cfg.MaxConcurrentStreams = limit })
	ctx, conn := patient(t), openPlain(t, etcd.URL).Own()

	var streams []pb.Watch_WatchClient
	for range 2*limit + 1 {
		streams = append(streams, watch(ctx, t, conn, "k"))
	}
	const lockers = limit + 2
	locked := make(chan error, lockers)
	for range lockers {
		go func() {
			_, err := v3lockpb.NewLockClient(conn).Lock(ctx, &v3lockpb.LockRequest{Name: []byte("lock")})
			locked <- err
		}()
	}
	must(t, <-locked)
	etcdtest.Eventually(t, "the others to queue for the lock", func() error {
		reply, err := etcd.Client.Get(ctx, "lock/", clientv3.WithPrefix())
		if err == nil && reply.Count != lockers {
			err = fmt.Errorf("%d in the queue", reply.Count)
		}
		return err
	})

	must(t, put(ctx, conn, "k"))
	for _, stream := range streams {
		wantEvent(t, stream)
	}
}

func TestRotatedFilesServeNewConnectionsAndKeepStreams(t *testing.T) {
	t.Parallel()
	etcd, stranger := startSecured(t), certtest.NewCA(t)
	dir := t.TempDir()
	files := config.ClientTLS{CAFile: dir + "/ca", CertFile: dir + "/crt", KeyFile: dir + "/key"}
	stranger.CopyTo(files.CAFile)
	stranger.Issue("proxy").CopyTo(files.CertFile, files.KeyFile)
	ctx, conn := patient(t), open(t, config.Etcd{Endpoints: []string{etcd.URL}, TLS: files}).Own()

	if err := put(ctx, conn, "k"); !NeverSent(err) || !strings.Contains(err.Error(), "unknown authority") {
		t.Fatalf("with the wrong CA: %v", err)
	}
	etcd.ca.CopyTo(files.CAFile)
	etcd.ca.Issue("proxy").CopyTo(files.CertFile, files.KeyFile)
	etcdtest.Eventually(t, "the new files to be used", func() error { return put(ctx, conn, "k") })

	// The watch makes a connection of its own, from a half-written pair.
	etcd.ca.Issue("proxy").CopyTo(files.CertFile, dir+"/elsewhere")
	stream := watch(ctx, t, conn, "k")
	etcd.ca.Issue("proxy").CopyTo(files.CertFile, files.KeyFile)
	must(t, put(ctx, conn, "k"))
	wantEvent(t, stream)
}
