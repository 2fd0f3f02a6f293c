package proxy

import (
	"context"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestLargeCallsHaveAConnectionOfTheirOwn(t *testing.T) {
	var from atomic.Pointer[string] // of the last call that was marked
	note := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if p, _ := peer.FromContext(ctx); len(metadata.ValueFromIncomingContext(ctx, "marked")) > 0 {
			from.Store(new(p.Addr.String()))
		}
		return next(ctx, request)
	}
	r := startOn(t, etcdtest.Start(t, func(cfg *embed.Config) {
		cfg.GRPCAdditionalServerOptions = append(cfg.GRPCAdditionalServerOptions, grpc.ChainUnaryInterceptor(note))
	}))
	ctx := metadata.AppendToOutgoingContext(r.ctx, "marked", "yes")
	must(r.kv.Put(ctx, &pb.PutRequest{Key: []byte("/b/a")}))(t)
	usual := *from.Load()
	want := func(what string, parted bool, err error) {
		t.Helper()
		if got := *from.Load() != usual; err != nil || got != parted {
			t.Errorf("%s: on another connection: %t, want %t; error: %v", what, got, parted, err)
		}
	}
	start, end, large := []byte("/b/"), []byte("/b0"), []byte("/b/large")
	want("a small list", false, errOf(r.kv.Range(ctx, &pb.RangeRequest{Key: start, RangeEnd: end})))
	want("a large put", true, errOf(r.kv.Put(ctx, &pb.PutRequest{Key: large, Value: make([]byte, bulkBytes)})))
	if err := r.enforcer.CatchUp(ctx); err != nil {
		t.Fatal(err)
	}
	want("a large list", true, errOf(r.kv.Range(ctx, &pb.RangeRequest{Key: start, RangeEnd: end})))
	want("a large value, just after", true, errOf(r.kv.Range(ctx, &pb.RangeRequest{Key: large})))
	want("a small value", false, errOf(r.kv.Range(ctx, &pb.RangeRequest{Key: []byte("/b/a")})))
	want("the list in a Txn", true, errOf(r.kv.Txn(ctx, &pb.TxnRequest{Success: ops(rangeOp(&pb.RangeRequest{Key: start, RangeEnd: end}))})))
	want("its first key", false, errOf(r.kv.Range(ctx, &pb.RangeRequest{Key: start, RangeEnd: end, Limit: 1})))
	want("its names", false, errOf(r.kv.Range(ctx, &pb.RangeRequest{Key: start, RangeEnd: end, KeysOnly: true})))
	want("its count", false, errOf(r.kv.Range(ctx, &pb.RangeRequest{Key: start, RangeEnd: end, CountOnly: true})))
}
