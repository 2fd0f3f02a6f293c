package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// stall opens a watch on /big/ that nobody reads, and writes count values to it.
func (r *rig) stall(count, size int) pb.Watch_WatchClient {
	r.t.Helper()
	conn := r.narrowConn()
	stalled := watch(r.ctx, r.t, conn, "/big/", "/big0")
	reading := watch(r.ctx, r.t, conn, "/small", "")
	for range count {
		must(pb.NewKVClient(conn).Put(r.ctx, &pb.PutRequest{Key: []byte("/big/k"), Value: make([]byte, size)}))(r.t)
		must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/small")}))(r.t)
		must(reading.Recv())(r.t)
	}
	return stalled
}

func TestAStalledWatcherHoldsLittleAndLosesNothing(t *testing.T) {
	r := start(t)
	const count, size = 64, 256 << 10
	sent := func() float64 {
		return metric(t, prometheus.DefaultGatherer, "etcd_network_client_grpc_sent_bytes_total")
	}
	before := sent()
	stalled := r.stall(count, size)
	if err := r.enforcer.CatchUp(r.ctx); err != nil {
		t.Fatal(err)
	}
	// The follower took each value once. The rest is what the proxy took for the watcher.
	if taken := sent() - before - count*size; taken > 8*size {
		t.Errorf("the proxy took %.0f bytes for a watcher that reads nothing", taken)
	}
	for events := 0; events < count; {
		events += len(must(stalled.Recv())(t).Events)
	}
}

func TestRequestLimits(t *testing.T) {
	r := start(t, func(s *setup) { s.Limits = config.Limits{MaxRequestBytes: 4096, MaxTxnDepth: 2, MaxStreams: 2} })
	large := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 5000)}
	wantStatus(t, "a large put", errOf(r.kv.Put(r.ctx, large)), codes.ResourceExhausted, "larger than max")
	wantStatus(t, "a large put with gzip", errOf(r.kv.Put(r.ctx, large, grpc.UseCompressor(gzip.Name))), codes.ResourceExhausted, "larger than max")
	for size, want := range map[int]string{6000: "larger than max", 60000: "too large"} {
		body := fmt.Sprintf(`{"key":"aw==","value":%q}`, strings.Repeat("A", size))
		if reply := fetch(t, http.DefaultClient, "POST", r.url+"/v3/kv/put", body); !strings.Contains(reply.Body, want) {
			t.Errorf("%d bytes of JSON: %+v", size, reply)
		}
	}
	socket := must(websocket.Dial("ws://"+r.addr+"/v3/watch", "", r.url))(t)
	defer socket.Close()
	_ = websocket.Message.Send(socket, strings.Repeat(" ", 60000)+`{"create_request":{"key":"aw=="}}`) // may be cut short
	if got, _ := io.ReadAll(io.LimitReader(socket, 20)); strings.Contains(string(got), "result") {
		t.Errorf("a large websocket message was served: %s", got)
	}
	r.awaitKeys("k", 0)

	request := &pb.TxnRequest{Success: ops(nestedOf(&pb.TxnRequest{Success: ops(putOf("k", nil))}))}
	must(r.kv.Txn(r.ctx, request))(t)
	wantStatus(t, "a deep Txn", errOf(r.kv.Txn(r.ctx, &pb.TxnRequest{Success: ops(nestedOf(request))})), codes.InvalidArgument, "max_txn_depth")

	first, closeFirst := context.WithCancel(r.ctx)
	watch(first, t, r.conn, "k", "")
	watch(r.ctx, t, r.conn, "k", "")
	brief, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
	defer cancel()
	wantStatus(t, "a third stream", errOf(r.kv.Txn(brief, request)), codes.DeadlineExceeded, "")
	closeFirst()
	must(r.kv.Txn(r.ctx, request))(t)
}

func TestHeadersAndJSONObjectsAreBounded(t *testing.T) {
	r := start(t)
	long := strings.Repeat("x", 2*maxHeaderBytes)
	if errOf(r.kv.Put(metadata.AppendToOutgoingContext(r.ctx, "note", long), &pb.PutRequest{Key: []byte("k")})) == nil {
		t.Error("gRPC took oversized metadata")
	}
	r.awaitReservations(0)

	// Decoded, these three bytes an operation would take twenty times as many.
	ops := func(n int, op string) string { return `{"success":[` + strings.Repeat(op+",", n-1) + op + `]}` }
	for body, want := range map[string]string{
		ops(4*enforce.MaxOps, `{}`):                             "JSON objects",
		ops(enforce.MaxOps, `{"request_range":{"key":"aw=="}}`): "etcdserver: too many operations",
	} {
		if reply := fetch(t, http.DefaultClient, "POST", r.url+"/v3/kv/txn", body); reply.Code != http.StatusBadRequest || !strings.Contains(reply.Body, want) {
			t.Errorf("got %+v, want %q", reply, want)
		}
	}
}

func TestConnectionLimitAndSilentConnections(t *testing.T) {
	r := start(t, func(s *setup) { s.Limits.MaxConnections = 2 })
	silent := must(net.Dial("tcp", r.addr))(t)
	r.awaitMetric("quotaproxy_open_connections", 1)
	must(r.kv.Range(r.ctx, &pb.RangeRequest{Key: []byte("k")}))(t)

	extra := must(net.Dial("tcp", r.addr))(t)
	defer extra.Close()
	if _, err := extra.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a third connection: %v", err)
	}
	r.awaitMetric("quotaproxy_refused_connections_total", 1)

	_ = silent.Close()
	r.awaitMetric("quotaproxy_open_connections", 1)
	if reply := fetch(t, http.DefaultClient, "GET", r.url+"/version", ""); reply.Code != http.StatusOK {
		t.Errorf("after a connection closed: %+v", reply)
	}
}
