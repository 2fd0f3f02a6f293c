package proxy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// exchange is all that a client sees of one call or stream.
type exchange struct {
	Path            string
	Replies         []proto.Message
	Status          *spb.Status
	Header, Trailer metadata.MD
}

type recorder struct {
	t    *testing.T
	ctx  context.Context
	conn *grpc.ClientConn
	seen []exchange
}

// send half-closes after the requests, and reads until the stream ends.
func (r *recorder) send(path string, reply proto.Message, requests ...proto.Message) {
	r.t.Helper()
	stream := must(r.conn.NewStream(r.ctx, bothWays, path))(r.t)
	for _, request := range requests {
		_ = stream.SendMsg(request) // RecvMsg reports why
	}
	_ = stream.CloseSend()
	e := exchange{Path: path}
	for {
		next := proto.Clone(reply)
		if err := stream.RecvMsg(next); err != nil {
			if !errors.Is(err, io.EOF) {
				e.Status = status.Convert(err).Proto()
			}
			break
		}
		e.Replies = append(e.Replies, next)
	}
	e.Header, e.Trailer = must(stream.Header())(r.t), stream.Trailer()
	r.seen = append(r.seen, e)
}

func script(r *recorder) []exchange {
	put := func(p *pb.PutRequest) { r.send(pb.KV_Put_FullMethodName, &pb.PutResponse{}, p) }
	txn := func(t *pb.TxnRequest) { r.send(pb.KV_Txn_FullMethodName, &pb.TxnResponse{}, t) }
	key, all := []byte("/t/a/k"), &pb.RangeRequest{Key: []byte("/"), RangeEnd: []byte("0")}

	r.send(pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantResponse{}, &pb.LeaseGrantRequest{ID: 7, TTL: 600})
	put(&pb.PutRequest{Key: key, Value: []byte("one")})
	put(&pb.PutRequest{Key: key, Value: []byte("three"), PrevKv: true, Lease: 7})
	put(&pb.PutRequest{Key: key, IgnoreValue: true})
	put(&pb.PutRequest{})
	put(&pb.PutRequest{Key: key, Lease: 8})
	put(&pb.PutRequest{Key: []byte("/t/a/absent"), IgnoreValue: true})
	put(&pb.PutRequest{Key: []byte("/large"), Value: make([]byte, 1600<<10)})
	put(&pb.PutRequest{Key: []byte("/larger"), Value: make([]byte, 5<<20)})
	for i := range 5 { // together more than grpc-go's default 4 MiB
		put(&pb.PutRequest{Key: fmt.Appendf(nil, "/large/%d", i), Value: bytes.Repeat([]byte{byte(i)}, 1<<20)})
	}
	txn(&pb.TxnRequest{})
	txn(&pb.TxnRequest{Compare: modIs("/t/a/n", 0), Success: ops(putOf("/t/a/n", nil), getOf("/t/a/k"))})
	txn(&pb.TxnRequest{Compare: modIs("/t/a/n", 0), Success: ops(putOf("/t/a/n", nil)), Failure: ops(getOf("/t/a/n"))})
	txn(&pb.TxnRequest{Success: ops(nestedOf(&pb.TxnRequest{Success: ops(deleteOf("/t/a/n", ""), putOf("/t/a/m", nil))}))})
	txn(&pb.TxnRequest{Success: ops(putOf("/t/a/d", nil), putOf("/t/a/d", nil))})
	txn(&pb.TxnRequest{Failure: ops(putOf("/t/a/never", tooBig))})
	if etcdtest.Version() >= "3.7" { // earlier versions do not count a call's messages
		r.send(pb.KV_Put_FullMethodName, &pb.PutResponse{})
		r.send(pb.KV_Put_FullMethodName, &pb.PutResponse{}, &pb.PutRequest{Key: key}, &pb.PutRequest{Key: key, Value: tooBig})
	}

	r.send(pb.KV_Range_FullMethodName, &pb.RangeResponse{}, all)
	r.send(pb.KV_RangeStream_FullMethodName, &pb.RangeStreamResponse{}, all)
	r.send(pb.KV_RangeStream_FullMethodName, &pb.RangeStreamResponse{}, &pb.RangeRequest{})
	r.send(pb.KV_Compact_FullMethodName, &pb.CompactionResponse{}, &pb.CompactionRequest{Revision: 3, Physical: true})
	r.send(pb.KV_Range_FullMethodName, &pb.RangeResponse{}, &pb.RangeRequest{Key: key, Revision: 2})
	r.send(pb.Lease_LeaseKeepAlive_FullMethodName, &pb.LeaseKeepAliveResponse{}, &pb.LeaseKeepAliveRequest{ID: 7})

	r.send(v3lockpb.Lock_Lock_FullMethodName, &v3lockpb.LockResponse{}, &v3lockpb.LockRequest{Name: []byte("/t/a/l"), Lease: 7})
	r.send(v3lockpb.Lock_Lock_FullMethodName, &v3lockpb.LockResponse{}, &v3lockpb.LockRequest{Name: []byte("/t/a/l2"), Lease: 8})
	r.send(v3electionpb.Election_Campaign_FullMethodName, &v3electionpb.CampaignResponse{}, &v3electionpb.CampaignRequest{Name: []byte("/t/a/e"), Lease: 7})
	leader := r.seen[len(r.seen)-1].Replies[0].(*v3electionpb.CampaignResponse).Leader
	for _, l := range []*v3electionpb.LeaderKey{leader, {Key: leader.Key, Rev: 1, Lease: 7}, nil} {
		r.send(v3electionpb.Election_Proclaim_FullMethodName, &v3electionpb.ProclaimResponse{}, &v3electionpb.ProclaimRequest{Leader: l, Value: key})
	}
	r.send(pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeResponse{}, &pb.LeaseRevokeRequest{ID: 7})
	r.send(pb.KV_DeleteRange_FullMethodName, &pb.DeleteRangeResponse{}, &pb.DeleteRangeRequest{Key: key, PrevKv: true})
	r.send(pb.Auth_Authenticate_FullMethodName, &pb.AuthenticateResponse{}, &pb.AuthenticateRequest{Name: "nobody"})
	r.send(grpc_health_v1.Health_Check_FullMethodName, &grpc_health_v1.HealthCheckResponse{}, &grpc_health_v1.HealthCheckRequest{})
	for _, path := range []string{"/etcdserverpb.KV/Future", "/future.Service/Call", "/etcdserverpb.KV/Pu%74", "//etcdserverpb.KV/Put", "/v3/kv/put"} {
		r.send(path, &emptypb.Empty{}, &emptypb.Empty{})
	}

	r.ctx = metadata.AppendToOutgoingContext(r.ctx, "client-api-version", "3.7", "hasleader", "true", "x-bin", "\xff")
	put(&pb.PutRequest{Key: key})

	watching := watch(r.ctx, r.t, r.conn, "/t/", "/t0")
	put(&pb.PutRequest{Key: key, Value: []byte("watched")})
	e := exchange{Path: "watch", Header: must(watching.Header())(r.t), Replies: []proto.Message{must(watching.Recv())(r.t)}}
	for _, request := range []*pb.WatchRequest{
		{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}},
		{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{}}},
	} {
		_ = watching.Send(request) // Recv reports why
		e.Replies = append(e.Replies, must(watching.Recv())(r.t))
	}
	return append(r.seen, e)
}

func TestSameAnswersAsEtcd(t *testing.T) {
	r := start(t)
	want := script(&recorder{t: t, ctx: r.ctx, conn: etcdtest.Conn(t, etcdtest.Start(t).URL)})
	got := script(&recorder{t: t, ctx: r.ctx, conn: r.conn})
	options := []cmp.Option{
		protocmp.Transform(),
		protocmp.IgnoreFields(&pb.ResponseHeader{}, "cluster_id", "member_id", "raft_term"),
		cmp.Comparer(bytes.Equal),
	}
	for i := range want {
		if diff := cmp.Diff(want[i], got[i], options...); diff != "" {
			t.Errorf("exchange %d, %s (-etcd +proxy):\n%.2000s", i, want[i].Path, diff)
		}
	}
	r.awaitReservations(0)
	if got := metric(t, r.registry, "quotaproxy_requests_total", "unknown", "Unimplemented"); got != 5 {
		t.Errorf("counted %v unknown methods, want 5", got)
	}
}

func TestSnapshotArrivesWhole(t *testing.T) {
	r := start(t)
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 1<<20)}))(t)
	snapshot := must(r.client().SnapshotWithVersion(r.ctx))(t).Snapshot
	defer snapshot.Close()
	file := must(io.ReadAll(snapshot))(t)
	db, checksum := file[:len(file)-sha256.Size], file[len(file)-sha256.Size:]
	if sum := sha256.Sum256(db); len(db) < 1<<20 || !bytes.Equal(sum[:], checksum) {
		t.Errorf("the snapshot of %d bytes does not match its checksum", len(db))
	}
}

func TestMemberListNamesTheProxy(t *testing.T) {
	etcd := etcdtest.Start(t)
	named := startOn(t, etcd, func(s *setup) { s.AdvertiseURLs = []string{"http://a.example:1", "http://b.example:2"} })
	unnamed := startOn(t, etcd)
	for r, urls := range map[*rig][]string{named: named.advertise, unnamed: {unnamed.url}} {
		want := must(etcd.Client.MemberList(r.ctx))(t).Members
		want[0].ClientURLs = urls
		if diff := cmp.Diff(want, must(r.client().MemberList(r.ctx))(t).Members, protocmp.Transform()); diff != "" {
			t.Error(diff)
		}
	}

	client := unnamed.client()
	if err := client.Sync(unnamed.ctx); err != nil || strings.Join(client.Endpoints(), ",") != unnamed.url {
		t.Errorf("after a sync the endpoints are %v (%v)", client.Endpoints(), err)
	}
	added := must(client.MemberAddAsLearner(unnamed.ctx, []string{"http://" + etcdtest.FreeAddr(t)}))(t)
	removed := must(clientv3.NewCluster(client).MemberRemove(unnamed.ctx, added.Member.ID))(t)
	for _, member := range append(added.Members, removed.Members...) {
		want := unnamed.url
		if member.ID == added.Member.ID {
			want = ""
		}
		if got := strings.Join(member.ClientURLs, ","); got != want {
			t.Errorf("member %x has the URLs %q, want %q", member.ID, got, want)
		}
	}
}
