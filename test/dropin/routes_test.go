//go:build e2e

package dropin

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quotaproxy/quotaproxy/test/history"
)

func TestEveryRouteObeysTheQuotaAndTheCallersRights(t *testing.T) {
	t.Parallel()
	s := startSecured(t, "client")
	a, b := s.as("a"), s.as("b")
	lease := must(pb.NewLeaseClient(a.conn).LeaseGrant(a.ctx, &pb.LeaseGrantRequest{TTL: 600}))(t).ID
	election := v3electionpb.NewElectionClient(a.conn)
	leader := must(election.Campaign(a.ctx, &v3electionpb.CampaignRequest{Name: []byte("/t/a/first"), Lease: lease}))(t).Leader
	check(t, a.put("/t/a/filler", quota-len(leader.Key)))
	full := history.Scan(t, s.root, "/t/a/")

	txn := &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte("/t/a/txn"), Target: pb.Compare_MOD}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: putOf("/t/a/txn", 10)}}},
	}
	routes := []struct {
		method, path string
		request      proto.Message
	}{
		{pb.KV_Put_FullMethodName, "kv/put", putOf("/t/a/put", 10)},
		{pb.KV_Txn_FullMethodName, "kv/txn", txn},
		{v3lockpb.Lock_Lock_FullMethodName, "lock/lock", &v3lockpb.LockRequest{Name: []byte("/t/a/lock"), Lease: lease}},
		{v3electionpb.Election_Campaign_FullMethodName, "election/campaign", &v3electionpb.CampaignRequest{Name: []byte("/t/a/second"), Lease: lease}},
		{v3electionpb.Election_Proclaim_FullMethodName, "election/proclaim", &v3electionpb.ProclaimRequest{Leader: leader, Value: []byte("v")}},
	}
	everyWay := func(c caller, want func(what string, err error)) {
		for _, r := range routes {
			want(r.method+" with gzip", c.conn.Invoke(c.ctx, r.method, r.request, &emptypb.Empty{}, grpc.UseCompressor(gzip.Name)))
			want(r.method, c.conn.Invoke(c.ctx, r.method, r.request, &emptypb.Empty{}))
			want(r.path, c.post(r.path, r.request))
		}
	}
	everyWay(a, func(what string, err error) { wantError(t, "a's "+what, err, codes.ResourceExhausted, refusal) })
	everyWay(b, func(what string, err error) {
		if got := status.Convert(err).Message(); got != denial {
			t.Errorf("b's %s: got %v, want %s", what, err, denial)
		}
	})
	if now := history.Scan(t, s.root, "/t/a/"); now != full || full.Bytes != quota {
		t.Errorf("the full group went from %+v to %+v", full, now)
	}

	// With room the same requests pass, so it was the quota that stopped them.
	check(t, a.delete("/t/a/filler"))
	everyWay(a, func(what string, err error) {
		if err != nil {
			t.Errorf("a's %s with room: %v", what, err)
		}
	})
	if keys := history.Scan(t, s.root, "/t/a/").Keys; keys != 5 {
		t.Errorf("%d keys, want one for each route", keys)
	}
	wantExact(t, s.proxy, s.root, "a")
}
