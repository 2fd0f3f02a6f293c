package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

// sameJSON overlooks spaces, which protojson varies from program to program.
var sameJSON = cmp.Transformer("compact", func(text string) []byte {
	var compact bytes.Buffer
	if json.Compact(&compact, []byte(text)) != nil {
		return []byte(text)
	}
	return compact.Bytes()
})

func TestHTTPAnswersAsEtcdDoes(t *testing.T) {
	r := startOn(t, etcdtest.Start(t, func(cfg *embed.Config) { cfg.EnableGRPCGateway = true }))
	must(r.etcd.Client.Put(r.ctx, "k", "v"))(t)
	lease := must(r.etcd.Client.Grant(r.ctx, 600))(t).ID
	for _, c := range []struct{ method, path, body string }{
		{"GET", "/version", ""},
		{"GET", "/health?serializable=true", ""},
		{"GET", "/livez", ""},
		{"GET", "/livez/serializable_read?verbose", ""},
		{"GET", "/readyz/absent", ""},
		{"POST", "/health", ""},
		{"GET", "/absent", ""},
		{"POST", "/v3/kv/range", `{"key":"aw==","unknown":1}`},
		{"POST", "/v3beta/kv/range", `{"key":"aw==","countOnly":true}`},
		{"POST", "/v3/kv/put", `{}`},
		{"POST", "/v3/kv/put", `{"key":`},
		{"GET", "/v3/kv/put", ""},
		{"POST", "/v3/absent", ""},
		{"POST", "/v3/kv/txn", `{"compare":[{"key":"aw==","target":"MOD"}],"success":[{"request_put":{"key":"aw=="}}]}`},
		{"POST", "/v3/lease/keepalive", fmt.Sprintf(`{"ID":"%d"}`, lease)},
	} {
		want := fetch(t, http.DefaultClient, c.method, r.etcd.URL+c.path, c.body)
		if diff := cmp.Diff(want, fetch(t, http.DefaultClient, c.method, r.url+c.path, c.body), sameJSON); diff != "" {
			t.Errorf("%s %s (-etcd +proxy):\n%s", c.method, c.path, diff)
		}
	}
	// A stream's error has a shape of its own.
	addUsers(r.ctx, t, r.etcd.Client)
	must(r.etcd.Client.AuthEnable(r.ctx))(t)
	snapshot := func(url string) httpReply {
		return fetch(t, http.DefaultClient, "POST", url+"/v3/maintenance/snapshot", "{}")
	}
	if want, got := snapshot(r.etcd.URL), snapshot(r.url); !cmp.Equal(got, want, sameJSON) || !strings.HasPrefix(got.Body, `{"error":{`) {
		t.Errorf("a denied stream: got %+v, want %+v", got, want)
	}
	for _, path := range []string{"/metrics", "/debug/vars", "/readyz/../metrics", "/readyz/%2e%2e/metrics", "/v2/keys"} {
		if reply := fetch(t, http.DefaultClient, "GET", r.url+path, ""); reply.Code != http.StatusNotFound {
			t.Errorf("%s: got %d, want 404", path, reply.Code)
		}
	}
}

func TestGatewayWatches(t *testing.T) {
	r := start(t)
	const create = `{"create_request":{"key":"aw=="}}`
	reply, err := http.Post(r.url+"/v3/watch", "application/json", strings.NewReader(create))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	socket := must(websocket.Dial("ws://"+r.addr+"/v3/watch", "", r.url))(t)
	if err := websocket.Message.Send(socket, create); err != nil {
		t.Fatal(err)
	}
	streams := map[string]*json.Decoder{"POST": json.NewDecoder(reply.Body), "websocket": json.NewDecoder(bufio.NewReader(socket))}
	expect := func(want string) {
		t.Helper()
		for name, stream := range streams {
			var got json.RawMessage
			if err := stream.Decode(&got); err != nil || !strings.Contains(string(got), want) {
				t.Fatalf("%s: got %s (%v), want %s", name, got, err, want)
			}
		}
	}
	expect(`"created"`)
	must(r.etcd.Client.Put(r.ctx, "k", "v"))(t)
	expect(`"dg=="`)
	r.awaitMetric("quotaproxy_open_streams", 2)
	_, _ = reply.Body.Close(), socket.Close()
	r.awaitMetric("quotaproxy_open_streams", 0)
}

func TestTLSCarriesIdentityOverEveryProtocol(t *testing.T) {
	t.Parallel() // it waits for quietMeansGRPC
	ca := certtest.NewCA(t)
	server, root, certsDir := ca.Issue(""), ca.Issue("root"), t.TempDir()
	etcd := etcdtest.Start(t, func(cfg *embed.Config) {
		cfg.ListenClientUrls[0].Scheme, cfg.AdvertiseClientUrls[0].Scheme = "https", "https"
		cfg.ClientTLSInfo = transport.TLSInfo{CertFile: server.CertFile, KeyFile: server.KeyFile, TrustedCAFile: ca.File, ClientCertAuth: true}
	})
	admin := must(clientv3.New(clientv3.Config{Endpoints: []string{etcd.URL}, TLS: ca.ClientTLS(root), Logger: zap.NewNop()}))(t)
	defer admin.Close()
	addUsers(t.Context(), t, admin)
	must(admin.AuthEnable(t.Context()))(t)
	for _, name := range []string{"a", "b"} {
		ca.Issue(name).CopyTo(filepath.Join(certsDir, name+".crt"), filepath.Join(certsDir, name+".key"))
	}
	r := startOn(t, etcd, func(s *setup) {
		s.own.TLS = config.ClientTLS{CAFile: ca.File, CertFile: root.CertFile, KeyFile: root.KeyFile}
		s.forward = s.own
		s.forward.Forward = config.Forward{Identity: "client", CertsDir: certsDir}
		s.TLS = must(listener.TLS(config.ServerTLS{CertFile: server.CertFile, KeyFile: server.KeyFile, ClientCAFile: ca.File}, zap.NewNop()))(t)
	})
	dial := func(cfg *tls.Config) *grpc.ClientConn {
		conn := must(grpc.NewClient(r.addr, grpc.WithTransportCredentials(credentials.NewTLS(cfg))))(t)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	small, large := &pb.PutRequest{Key: []byte("/t/a/k")}, &pb.PutRequest{Key: []byte("/t/a/k"), Value: tooBig}

	both := ca.ClientTLS(ca.Issue("a"))
	both.NextProtos = []string{"h2", "http/1.1"} // as a gRPC client that shares its settings with net/http does
	a := pb.NewKVClient(dial(both))
	must(a.Put(r.ctx, small))(t)
	wantRefusal(t, "a", errOf(a.Put(r.ctx, large)), "t/a")
	b := pb.NewKVClient(dial(ca.ClientTLS(ca.Issue("b"))))
	wantStatus(t, "b", errOf(b.Put(r.ctx, large)), codes.PermissionDenied, rpctypes.ErrPermissionDenied.Error())
	if err := errOf(pb.NewKVClient(dial(ca.ClientTLS(ca.Issue("root")))).Put(r.ctx, small)); err == nil {
		t.Error("a caller with no pair in certs_dir could write")
	}
	for _, path := range []string{"/etcdserverpb.KV/Pu%74", "/etcdserverpb.KV/Put?", "/etcdserverpb%2eKV/Put"} {
		wantStatus(t, path, dial(both).Invoke(r.ctx, path, large, &pb.PutResponse{}), codes.Unimplemented, "unknown")
	}

	largeJSON := string(must(json.Marshal(map[string][]byte{"key": large.Key, "value": large.Value}))(t))
	for _, major := range []int{1, 2} {
		var protocols http.Protocols
		protocols.SetHTTP1(major == 1)
		protocols.SetHTTP2(major == 2)
		for name, want := range map[string][2]int{"a": {200, 429}, "b": {403, 403}} {
			client := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientTLS(ca.Issue(name)), Protocols: &protocols}}
			post := func(body string) int {
				return fetch(t, client, "POST", "https://"+r.addr+"/v3/kv/put", body, "Accept", "*/*").Code
			}
			if got := [2]int{post(`{"key":"L3QvYS9r"}`), post(largeJSON)}; got != want {
				t.Errorf("%s over HTTP/%d: got %v, want %v", name, major, got, want)
			}
			if reply := fetch(t, client, "GET", "https://"+r.addr+"/version", ""); !strings.Contains(reply.Body, "etcdserver") {
				t.Errorf("/version over HTTP/%d: %+v", major, reply)
			}
			client.CloseIdleConnections()
		}
	}

	// etcd would fail these in a way that leaves the outcome, and so the room, in doubt.
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientTLS(ca.Issue("b")), DisableKeepAlives: true}}
	for _, name := range []string{"keep-alive", "proxy-connection", "transfer-encoding", "upgrade", "content-length"} {
		err := errOf(b.Put(metadata.AppendToOutgoingContext(r.ctx, name, "1"), small))
		wantStatus(t, "b with "+name, err, codes.PermissionDenied, rpctypes.ErrPermissionDenied.Error())
	}
	for _, name := range []string{"Connection", "Upgrade", "Content-Length"} {
		if reply := fetch(t, web, "POST", "https://"+r.addr+"/v3/kv/put", `{"key":"L3QvYS9r"}`, "Grpc-Metadata-"+name, "1"); reply.Code != http.StatusForbidden {
			t.Errorf("b with %s over JSON: %+v", name, reply)
		}
	}

	// A gRPC client that connects and says nothing keeps its connection.
	idle := dial(both)
	idle.Connect()
	for state := idle.GetState(); state != connectivity.Ready; state = idle.GetState() {
		if !idle.WaitForStateChange(r.ctx, state) {
			t.Fatal("no connection")
		}
	}
	quiet, cancel := context.WithTimeout(r.ctx, quietMeansGRPC+time.Second)
	defer cancel()
	if idle.WaitForStateChange(quiet, connectivity.Ready) {
		t.Errorf("the idle connection became %v", idle.GetState())
	}
	must(pb.NewKVClient(idle).Put(r.ctx, small))(t)
}
