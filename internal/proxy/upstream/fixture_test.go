package upstream

import (
	"context"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func open(t *testing.T, cfg config.Etcd) *Cluster {
	t.Helper()
	c, err := Open(cfg, zap.NewNop())
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func openPlain(t *testing.T, endpoints ...string) *Cluster {
	t.Helper()
	return open(t, config.Etcd{Endpoints: endpoints})
}

func connFor(t *testing.T, c *Cluster, peer *x509.Certificate) grpc.ClientConnInterface {
	t.Helper()
	conn, err := c.For(peer)
	must(t, err)
	return conn
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want %v", err, code)
	}
}

func wantEtcdError(t *testing.T, err, want error) {
	t.Helper()
	if err == nil || err.Error() != want.Error() {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func put(ctx context.Context, conn grpc.ClientConnInterface, key string) error {
	_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte("v")})
	return err
}

// watch returns a watch on key that etcd has accepted.
func watch(ctx context.Context, t *testing.T, conn grpc.ClientConnInterface, key string) pb.Watch_WatchClient {
	t.Helper()
	stream, err := pb.NewWatchClient(conn).Watch(ctx)
	must(t, err)
	must(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(key)}}}))
	reply, err := stream.Recv()
	if err != nil || reply.Canceled {
		t.Fatalf("watch %s: %v, %v", key, reply, err)
	}
	return stream
}

func wantEvent(t *testing.T, stream pb.Watch_WatchClient) {
	t.Helper()
	if reply, err := stream.Recv(); err != nil || len(reply.Events) == 0 {
		t.Fatalf("want an event, got %v, %v", reply, err)
	}
}

func writeFile(t *testing.T, file, text string) string {
	t.Helper()
	must(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

func passwordFile(t *testing.T, password string) string {
	t.Helper()
	return writeFile(t, filepath.Join(t.TempDir(), "password"), password+"\n")
}

// secured is an etcd that requires client certificates. Auth starts off.
type secured struct {
	*etcdtest.Etcd
	ca   *certtest.CA
	root *clientv3.Client
}

func startSecured(t *testing.T, options ...func(*embed.Config)) *secured {
	t.Helper()
	s := &secured{ca: certtest.NewCA(t)}
	server := s.ca.Issue("")
	s.Etcd = etcdtest.Start(t, append(options, func(cfg *embed.Config) {
		cfg.ListenClientUrls[0].Scheme, cfg.AdvertiseClientUrls[0].Scheme = "https", "https"
		cfg.ClientTLSInfo = transport.TLSInfo{CertFile: server.CertFile, KeyFile: server.KeyFile, TrustedCAFile: s.ca.File, ClientCertAuth: true}
	})...)
	var err error
	s.root, err = clientv3.New(clientv3.Config{Endpoints: []string{s.URL}, TLS: s.ca.ClientTLS(s.ca.Issue("root")), Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { _ = s.root.Close() })
	return s
}

// enableAuth gives each user the password "NAME-password" and the prefix "/NAME/".
func (s *secured) enableAuth(t *testing.T, users ...string) {
	t.Helper()
	ctx := patient(t)
	ok := func(_ any, err error) { t.Helper(); must(t, err) }
	for _, user := range append(users, "root") {
		prefix := "/" + user + "/"
		ok(s.root.UserAdd(ctx, user, user+"-password"))
		ok(s.root.RoleAdd(ctx, user))
		ok(s.root.UserGrantRole(ctx, user, user))
		ok(s.root.RoleGrantPermission(ctx, user, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite)))
	}
	ok(s.root.AuthEnable(ctx))
}

// as configures the proxy's own certificate.
func (s *secured) as(commonName string) config.Etcd {
	pair := s.ca.Issue(commonName)
	return config.Etcd{Endpoints: []string{s.URL}, TLS: config.ClientTLS{CAFile: s.ca.File, CertFile: pair.CertFile, KeyFile: pair.KeyFile}}
}
