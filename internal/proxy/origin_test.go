package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

// fromElsewhere connects from a second address of loopback.
func (r *rig) fromElsewhere() *grpc.ClientConn {
	if runtime.GOOS != "linux" {
		r.t.Skip("only Linux has all of 127.0.0.0/8")
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	return r.narrowConn(grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", address)
	}))
}

func TestTheAddressWithTheMostConnectionsMakesRoom(t *testing.T) {
	t.Parallel()
	const limit = 6
	r := start(t, func(s *setup) { s.Limits.MaxConnections = limit })
	inUse := watch(r.ctx, t, r.conn, "k", "")
	for range limit - 1 {
		defer must(net.Dial("tcp", r.addr))(t).Close()
	}
	r.awaitMetric("quotaproxy_open_connections", limit)
	for range limit / 2 {
		must(pb.NewKVClient(r.fromElsewhere()).Put(r.ctx, &pb.PutRequest{Key: []byte("k")}))(t)
		must(inUse.Recv())(t) // the idle ones go first
	}
	r.awaitMetric("quotaproxy_cut_connections_total", limit/2, "max_connections")

	// With half each, neither displaces the other.
	again := must(net.Dial("tcp", r.addr))(t)
	defer again.Close()
	if _, err := again.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("one more connection: %v", err)
	}
	wantStatus(t, "one more from elsewhere", errOf(pb.NewKVClient(r.fromElsewhere()).Put(r.ctx, &pb.PutRequest{Key: []byte("k")})), codes.Unavailable, "")
	r.awaitMetric("quotaproxy_open_connections", limit)
}

func TestTheClientWithTheMostCallsMakesRoom(t *testing.T) {
	t.Parallel()
	const limit = 8
	r := start(t, func(s *setup) { s.Limits.MaxCalls = limit })
	get := &pb.RangeRequest{Key: []byte("k")}
	for _, neighbour := range []*grpc.ClientConn{r.fromElsewhere(), r.conn} {
		greedy := r.narrowConn()
		var last pb.Watch_WatchClient
		for range limit {
			last = watch(r.ctx, t, greedy, "k", "")
		}
		wantStatus(t, "one call too many", errOf(pb.NewKVClient(greedy).Range(r.ctx, get)), codes.Unavailable, "limits.max_calls")
		must(pb.NewKVClient(neighbour).Range(r.ctx, get))(t)
		wantStatus(t, "a displaced watch", errOf(last.Recv()), codes.Unavailable, "")
		r.awaitMetric("quotaproxy_open_calls", 0)
	}

	for range limit { // no connection has more than its share
		watch(r.ctx, t, r.narrowConn(), "k", "")
	}
	if reply := fetch(t, http.DefaultClient, "POST", r.url+"/v3/kv/put", jsonPut(nil)); reply.Code != http.StatusServiceUnavailable || !strings.Contains(reply.Body, `"error":"quotaproxy: `) {
		t.Errorf("JSON got %+v", reply)
	}
}
