//go:build e2e

// Package dropin puts the binary in front of shared, secured and failing etcd
// clusters, and uses it as their clients do.
package dropin

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/history"
)

const (
	quota = 1000
	rules = `
quotas:
  - {name: t, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 1000, reserve: 0}
`
	password = "open-sesame"
	refusal  = "quotaproxy: quota exceeded"
	denial   = "etcdserver: permission denied"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*etcdtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

// padding is the value that gives key this size.
func padding(key string, size int) string { return strings.Repeat("x", size-len(key)) }

func wantError(t *testing.T, what string, err error, code codes.Code, text string) {
	t.Helper()
	if st := status.Convert(err); st.Code() != code || !strings.HasPrefix(st.Message(), text) {
		t.Errorf("%s: got %v, want %v: %s", what, err, code, text)
	}
}

// wantExact compares a tenant's usage with a scan of etcd.
func wantExact(t *testing.T, proxy *harness.Proxy, etcd *clientv3.Client, tenant string) {
	t.Helper()
	got, want := proxy.Usage().Group("t/"+tenant), history.Scan(t, etcd, "/t/"+tenant+"/")
	if got.Bytes != want.Bytes || got.Keys != want.Keys {
		t.Errorf("t/%s has %d bytes in %d keys, but a scan finds %+v", tenant, got.Bytes, got.Keys, want)
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// files is the part of a tls section that names a pair.
func files(pair *certtest.Pair) string {
	return fmt.Sprintf("cert_file: %q, key_file: %q", pair.CertFile, pair.KeyFile)
}

// enableAuth adds root, a user quotaproxy who may read every key, and the
// tenants a, b and c, who may each use /t/NAME/. It returns root's client.
func enableAuth(t *testing.T, etcd *harness.Member) *clientv3.Client {
	t.Helper()
	ctx, client := patient(t), etcd.Client
	for _, name := range []string{"root", "quotaproxy", "a", "b", "c"} {
		start, end, access := "/t/"+name+"/", "/t/"+name+"0", clientv3.PermReadWrite
		if name == "quotaproxy" {
			start, end, access = "\x00", "\x00", clientv3.PermRead
		}
		check(t, errOf(client.UserAdd(ctx, name, password)), errOf(client.RoleAdd(ctx, name)), errOf(client.UserGrantRole(ctx, name, name)),
			errOf(client.RoleGrantPermission(ctx, name, start, end, clientv3.PermissionType(access))))
	}
	must(client.AuthEnable(ctx))(t)
	if strings.HasPrefix(etcd.URL, "https://") {
		return client // root by its certificate
	}
	return harness.Client(t, clientv3.Config{Endpoints: []string{etcd.URL}, Username: "root", Password: password})
}

// caller is one party's way to the proxy, over gRPC and JSON. Unlike etcd's own
// client it neither retries nor translates errors.
type caller struct {
	t     *testing.T
	ctx   context.Context
	conn  *grpc.ClientConn
	web   *http.Client
	url   string
	token string
}

// dial connects to url; tlsConfig is nil for plain text.
func dial(t *testing.T, url string, tlsConfig *tls.Config) caller {
	t.Helper()
	creds := insecure.NewCredentials()
	if tlsConfig != nil {
		creds = credentials.NewTLS(tlsConfig)
	}
	_, address, _ := strings.Cut(url, "://")
	conn := must(grpc.NewClient(address, grpc.WithTransportCredentials(creds)))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return caller{t: t, ctx: patient(t), conn: conn, web: webClient(tlsConfig), url: url}
}

func webClient(tlsConfig *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}, Timeout: etcdtest.Patience}
}

// login returns the caller with user's token.
func (c caller) login(user string) caller {
	c.t.Helper()
	c.token = must(pb.NewAuthClient(c.conn).Authenticate(c.ctx, &pb.AuthenticateRequest{Name: user, Password: password}))(c.t).Token
	c.ctx = metadata.NewOutgoingContext(c.ctx, metadata.Pairs("token", c.token))
	return c
}

func putOf(key string, size int) *pb.PutRequest {
	return &pb.PutRequest{Key: []byte(key), Value: []byte(padding(key, size))}
}

func (c caller) put(key string, size int) error {
	return errOf(pb.NewKVClient(c.conn).Put(c.ctx, putOf(key, size)))
}

func (c caller) get(key string) error {
	return errOf(pb.NewKVClient(c.conn).Range(c.ctx, &pb.RangeRequest{Key: []byte(key)}))
}

func (c caller) delete(key string) error {
	return errOf(pb.NewKVClient(c.conn).DeleteRange(c.ctx, &pb.DeleteRangeRequest{Key: []byte(key)}))
}

// post makes a call through the JSON gateway, and gives its error as gRPC would.
func (c caller) post(path string, request proto.Message) error {
	r := must(http.NewRequestWithContext(c.ctx, http.MethodPost, c.url+"/v3/"+path, strings.NewReader(protojson.Format(request))))(c.t)
	if c.token != "" {
		r.Header.Set("Authorization", c.token)
	}
	reply, err := c.web.Do(r)
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode == http.StatusOK {
		return err
	}
	st := status.New(codes.Unknown, "").Proto()
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, st); err != nil {
		return fmt.Errorf("%s: %s", reply.Status, body)
	}
	return status.ErrorProto(st)
}

// watch returns a stream on which etcd has answered the request for a watch.
func (c caller) watch(key string) (pb.Watch_WatchClient, *pb.WatchResponse, error) {
	stream, err := pb.NewWatchClient(c.conn).Watch(c.ctx)
	if err != nil {
		return nil, nil, err
	}
	create := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(key)}}
	_ = stream.Send(&pb.WatchRequest{RequestUnion: create}) // Recv reports why
	first, err := stream.Recv()
	return stream, first, err
}
