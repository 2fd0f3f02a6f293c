package upstream

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/quotaproxy/quotaproxy/config"
)

func caller(commonName string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: commonName}}
}

// wantOwnTokenWins logs in as user a, and requires exactly a's rights.
func wantOwnTokenWins(t *testing.T, conn grpc.ClientConnInterface) {
	t.Helper()
	ctx := patient(t)
	reply, err := pb.NewAuthClient(conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: "a", Password: "a-password"})
	must(t, err)
	for _, header := range []string{"token", "authorization"} {
		withToken := metadata.AppendToOutgoingContext(ctx, header, reply.Token)
		must(t, put(withToken, conn, "/a/k"))
		wantEtcdError(t, put(withToken, conn, "/proxy/k"), rpctypes.ErrGRPCPermissionDenied)
		// A bad token is the caller's to mend; it does not fall back to ours.
		wantEtcdError(t, put(metadata.AppendToOutgoingContext(ctx, header, "bad"), conn, "/proxy/k"), rpctypes.ErrGRPCInvalidAuthToken)
	}
}

func TestNoneLendsNothing(t *testing.T) {
	t.Parallel()
	etcd := startSecured(t)
	etcd.enableAuth(t, "proxy", "a")
	ctx, cfg := patient(t), etcd.as("proxy")
	cfg.Username, cfg.PasswordFile = "proxy", passwordFile(t, "proxy-password")

	// With no certificate of its own, forwarding cannot even connect.
	if err := put(ctx, connFor(t, open(t, cfg), caller("proxy")), "/proxy/k"); !NeverSent(err) {
		t.Fatalf("with no forward certificate: %v", err)
	}

	pair := etcd.ca.Issue("")
	cfg.Forward = config.Forward{Identity: "none", CertFile: pair.CertFile, KeyFile: pair.KeyFile}
	c := open(t, cfg)
	must(t, put(ctx, c.Own(), "/proxy/k"))
	// A rotation to a certificate with a CN is not taken up.
	etcd.ca.Issue("root").CopyTo(pair.CertFile, pair.KeyFile)
	conn := connFor(t, c, caller("proxy"))
	wantEtcdError(t, put(ctx, conn, "/proxy/k"), rpctypes.ErrGRPCPermissionDenied)
	wantOwnTokenWins(t, conn)
}

func TestSharedLendsToVerifiedCallers(t *testing.T) {
	t.Parallel()
	etcd := startSecured(t)
	etcd.enableAuth(t, "proxy", "a")
	byLogin := etcd.as("")
	byLogin.Username, byLogin.PasswordFile = "proxy", passwordFile(t, "proxy-password")

	for name, cfg := range map[string]config.Etcd{"certificate": etcd.as("proxy"), "login": byLogin} {
		t.Run(name, func(t *testing.T) {
			cfg.Forward.Identity = "shared"
			ctx, c := patient(t), open(t, cfg)
			_, err := c.For(nil)
			wantCode(t, err, codes.Unauthenticated)
			_, err = c.HTTP(ctx, nil, "/version") //nolint:bodyclose // there is no response
			wantCode(t, err, codes.Unauthenticated)

			conn := connFor(t, c, caller("a"))
			stream := watch(ctx, t, conn, "/proxy/k")
			must(t, put(ctx, conn, "/proxy/k"))
			wantEvent(t, stream)
			wantEtcdError(t, put(ctx, conn, "/a/k"), rpctypes.ErrGRPCPermissionDenied)
			wantOwnTokenWins(t, conn)
		})
	}
}

func TestClientActsAsItsOwnCN(t *testing.T) {
	t.Parallel()
	etcd := startSecured(t)
	etcd.enableAuth(t, "a", "b")
	dir := filepath.Join(t.TempDir(), "tenants")
	must(t, os.MkdirAll(dir+"/sub", 0o700))
	install := func(file, commonName string) {
		etcd.ca.Issue(commonName).CopyTo(dir+"/"+file+".crt", dir+"/"+file+".key")
	}
	for file, commonName := range map[string]string{"a": "a", "": "", "misplaced": "root", "../outside": "../outside", "sub/x": "sub/x"} {
		install(file, commonName)
	}
	cfg := etcd.as("root")
	cfg.Forward = config.Forward{Identity: "client", CertsDir: dir}
	ctx, c := patient(t), open(t, cfg)

	a := connFor(t, c, caller("a"))
	must(t, put(ctx, a, "/a/k"))
	wantEtcdError(t, put(ctx, a, "/b/k"), rpctypes.ErrGRPCPermissionDenied)

	_, err := c.For(nil)
	wantCode(t, err, codes.Unauthenticated)
	for _, name := range []string{"b", "root", "", "misplaced", "../outside", "sub/x", "a\x00", strings.Repeat("a", 5000)} {
		_, err := c.For(caller(name))
		wantCode(t, err, codes.PermissionDenied)
		if strings.Contains(err.Error(), dir) || len(err.Error()) > 400 {
			t.Errorf("the refusal says too much: %v", err)
		}
	}

	install("b", "b")
	b := connFor(t, c, caller("b"))
	watchA, watchB := watch(ctx, t, a, "/a/k"), watch(ctx, t, b, "/b/k")

	must(t, os.Remove(dir+"/a.crt"))
	_, err = watchA.Recv()
	wantCode(t, err, codes.Unavailable)
	wantCode(t, put(ctx, a, "/a/k"), codes.Unavailable)
	_, err = c.For(caller("a"))
	wantCode(t, err, codes.PermissionDenied)

	must(t, put(ctx, b, "/b/k"))
	wantEvent(t, watchB)
	install("a", "a")
	must(t, put(ctx, connFor(t, c, caller("a")), "/a/k"))
}
