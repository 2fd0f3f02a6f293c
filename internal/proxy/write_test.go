package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

type route struct {
	name, path, url string
	request         proto.Message
}

// routes lists every way to add to /t/a/, in which /t/a/k was created at revision.
func routes(revision, lease int64) []route {
	const txnPath, txnURL = pb.KV_Txn_FullMethodName, "kv/txn"
	name, grow := []byte("/t/a/n"), ops(putOf("/t/a/k", tooBig))
	return []route{
		{"put", pb.KV_Put_FullMethodName, "kv/put", &pb.PutRequest{Key: name}},
		{"txn", txnPath, txnURL, &pb.TxnRequest{Success: grow}},
		{"create", txnPath, txnURL, &pb.TxnRequest{Compare: modIs("/t/a/n", 0), Success: ops(putOf("/t/a/n", nil))}},
		{"update", txnPath, txnURL, &pb.TxnRequest{Compare: modIs("/t/a/k", revision), Success: grow, Failure: ops(getOf("/t/a/k"))}},
		{"else", txnPath, txnURL, &pb.TxnRequest{Compare: modIs("/t/a/k", 0), Failure: grow}},
		{"both", txnPath, txnURL, &pb.TxnRequest{Compare: modIs("/t/a/k", 0), Success: ops(putOf("/t/b/k", tooBig)), Failure: grow}},
		{"nested", txnPath, txnURL, &pb.TxnRequest{Success: ops(nestedOf(&pb.TxnRequest{Success: grow}))}},
		{"lock", v3lockpb.Lock_Lock_FullMethodName, "lock/lock", &v3lockpb.LockRequest{Name: name, Lease: lease}},
		{"lock with no lease", v3lockpb.Lock_Lock_FullMethodName, "lock/lock", &v3lockpb.LockRequest{Name: []byte("/t/a")}},
		{"campaign", v3electionpb.Election_Campaign_FullMethodName, "election/campaign", &v3electionpb.CampaignRequest{Name: name, Lease: lease}},
		{"proclaim", v3electionpb.Election_Proclaim_FullMethodName, "election/proclaim", &v3electionpb.ProclaimRequest{
			Leader: &v3electionpb.LeaderKey{Key: []byte("/t/a/k"), Rev: revision, Lease: lease}, Value: tooBig,
		}},
	}
}

func TestEveryRouteIsRefusedInAFullGroup(t *testing.T) {
	r := start(t)
	lease := must(r.etcd.Client.Grant(r.ctx, 600))(t).ID
	all := routes(r.fill("/t/a/k"), int64(lease))
	revision, raftIndex := r.position()
	for _, c := range all {
		wantRefusal(t, c.name, r.conn.Invoke(r.ctx, c.path, c.request, &emptypb.Empty{}), "t/a")
		wantRefusal(t, c.name+" with gzip", r.conn.Invoke(r.ctx, c.path, c.request, &emptypb.Empty{}, grpc.UseCompressor(gzip.Name)), "t/a")
		for _, root := range []string{"/v3/", "/v3beta/"} {
			reply := fetch(t, http.DefaultClient, http.MethodPost, r.url+root+c.url, protojson.Format(c.request))
			if reply.Code != http.StatusTooManyRequests || !strings.Contains(reply.Body, "quotaproxy: quota exceeded") {
				t.Errorf("%s under %s: %+v", c.name, root, reply)
			}
		}
	}
	if nowRevision, nowIndex := r.position(); nowRevision != revision || nowIndex != raftIndex {
		t.Errorf("refused writes took %d revisions and %d raft proposals", nowRevision-revision, nowIndex-raftIndex)
	}
	r.awaitReservations(0)

	must(r.kv.DeleteRange(r.ctx, &pb.DeleteRangeRequest{Key: []byte("/t/a/k")}))(t)
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/n"), Value: tooBig[6:]}, grpc.UseCompressor(gzip.Name)))(t)
}

func TestTheBranchThatEtcdPicksDecides(t *testing.T) {
	r := start(t)
	revision := r.fill("/t/a/k")
	grow := ops(putOf("/t/a/k", tooBig))

	reply := must(r.kv.Txn(r.ctx, &pb.TxnRequest{Compare: modIs("/t/a/k", 0), Success: grow, Failure: ops(getOf("/t/a/k"))}))(t)
	if reply.Succeeded || reply.Responses[0].GetResponseRange().Kvs[0].ModRevision != revision {
		t.Errorf("a failed compare reads as %v", reply)
	}
	reply = must(r.kv.Txn(r.ctx, &pb.TxnRequest{Compare: modIs("/t/a/k", 0), Success: grow}))(t)
	if reply.Succeeded || len(reply.Responses) != 0 {
		t.Errorf("a duplicate create reads as %v", reply)
	}
	other := &pb.TxnRequest{Compare: modIs("/t/a/k", revision), Success: grow, Failure: ops(putOf("/t/b/k", nil))}
	wantRefusal(t, "Then", errOf(r.kv.Txn(r.ctx, other)), "t/a")
	r.awaitKeys("/t/b/", 0)
	other.Compare = modIs("/t/a/k", 0)
	must(r.kv.Txn(r.ctx, other))(t)
	r.awaitKeys("/t/b/", 1)

	stale := &v3electionpb.ProclaimRequest{Leader: &v3electionpb.LeaderKey{Key: []byte("/t/a/k"), Rev: revision + 1}, Value: tooBig}
	wantStatus(t, "a non-leader's proclaim", errOf(v3electionpb.NewElectionClient(r.conn).Proclaim(r.ctx, stale)), codes.Unknown, "election: not leader")
	wantStatus(t, "a reserved key", errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/quotaproxy/x")})), codes.PermissionDenied, "/quotaproxy/")
	r.awaitReservations(0)
}

func TestAnInvalidRefusedBranchGetsEtcdsError(t *testing.T) {
	r := start(t)
	grow := putOf("/t/a/k", tooBig)
	many := ops(grow)
	for i := range defaultMaxTxnOps {
		many = append(many, getOf(fmt.Sprint(i)))
	}
	direct := pb.NewKVClient(etcdtest.Conn(t, r.etcd.URL))
	for name, branch := range map[string][]*pb.RequestOp{
		"duplicate":         ops(grow, grow),
		"nested duplicate":  ops(grow, nestedOf(&pb.TxnRequest{Failure: ops(grow)})),
		"put in a delete":   ops(deleteOf("/t/", "/u"), grow),
		"empty key":         ops(grow, putOf("", nil)),
		"empty range":       ops(grow, getOf("")),
		"empty compare":     ops(grow, nestedOf(&pb.TxnRequest{Compare: modIs("", 0)})),
		"empty op":          ops(grow, &pb.RequestOp{}),
		"sort order":        ops(grow, rangeOp(&pb.RangeRequest{Key: []byte("k"), SortOrder: 9})),
		"value and ignored": ops(grow, putOp(&pb.PutRequest{Key: []byte("k"), Value: []byte("vv"), IgnoreValue: true})),
		"lease and ignored": ops(grow, putOp(&pb.PutRequest{Key: []byte("k"), Lease: 1, IgnoreLease: true})),
		"too many":          many,
	} {
		if name == "sort order" && etcdtest.Version() == "3.5" {
			continue // which accepts any
		}
		for _, request := range []*pb.TxnRequest{
			{Success: branch},
			{Compare: modIs("/t/a/k", 5), Success: branch, Failure: ops(putOf("/ran", nil))},
			{Success: ops(grow), Failure: branch},
		} {
			want, got := errOf(direct.Txn(r.ctx, request)), errOf(r.kv.Txn(r.ctx, request))
			if want == nil || !errors.Is(got, want) {
				t.Errorf("%s: got %v, want %v", name, got, want)
			}
		}
	}
	valid := ops(nestedOf(&pb.TxnRequest{Success: ops(grow), Failure: ops(grow)}))
	wantRefusal(t, "one key on both sides", errOf(r.kv.Txn(r.ctx, &pb.TxnRequest{Success: valid})), "t/a")
	if revision, _ := r.position(); revision != 1 {
		t.Errorf("etcd is at revision %d", revision)
	}
}

func TestAmbiguousEncodingsAreNotForwarded(t *testing.T) {
	r := start(t)
	field := func(number protowire.Number, parts ...[]byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
	}
	send := func(path string, encoded ...[]byte) error {
		return r.conn.Invoke(r.ctx, path, &message{mem.BufferSlice{mem.SliceBuffer(slices.Concat(encoded...))}}, &message{}, raw)
	}
	key, value := field(1, []byte("/t/a/k")), field(2, tooBig)
	for name, err := range map[string]error{
		"a put in two parts": send(pb.KV_Txn_FullMethodName, field(2, field(2, value), field(2, key))),
		"field 2^32+2":       send(pb.KV_Put_FullMethodName, key, protowire.AppendBytes(protowire.AppendVarint(nil, (1<<32+2)<<3|2), tooBig)),
		"a wrong wire type":  send(pb.KV_Put_FullMethodName, key, field(5)),
		"garbage":            send(v3lockpb.Lock_Lock_FullMethodName, []byte("\xff\xff")),
	} {
		wantStatus(t, name, err, codes.InvalidArgument, "quotaproxy: request not forwarded")
	}
	wantRefusal(t, "a value sent twice", send(pb.KV_Put_FullMethodName, key, field(2), value), "t/a")
	r.awaitKeys("/t/", 0)
	if err := send(pb.KV_Put_FullMethodName, key, field(99, []byte("unknown"))); err != nil {
		t.Errorf("an unknown field: %v", err)
	}
}

func TestAWriteThatFitsIsOneRequest(t *testing.T) {
	r := start(t)
	const writes = 200
	before := r.kvRequests()
	for i := range writes / 2 {
		key := fmt.Sprintf("/t/%d/k", i)
		revision := must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte(key)}))(t).Header.Revision
		must(r.kv.Txn(r.ctx, &pb.TxnRequest{Compare: modIs(key, revision), Success: ops(putOf(key, tooBig[:500])), Failure: ops(getOf(key))}))(t)
	}
	// The follower makes a few reads of its own.
	if got := r.kvRequests() - before; got < writes || got > writes*1.1 {
		t.Errorf("etcd got %v requests for %d writes", got, writes)
	}
}

// kvRequests is how many KV calls etcd has had. Embedded members share their
// counters, so no test may run beside one that uses it.
func (r *rig) kvRequests() (sum int) {
	r.t.Helper()
	page := fetch(r.t, http.DefaultClient, http.MethodGet, r.etcd.URL+"/metrics", "").Body
	for _, series := range regexp.MustCompile(`(?m)^grpc_server_started_total\{.*"etcdserverpb.KV".* (\d+)$`).FindAllStringSubmatch(page, -1) {
		sum += must(strconv.Atoi(series[1]))(r.t)
	}
	return sum
}

func TestAWriteOutlivesItsClient(t *testing.T) {
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	r := startOn(t, etcd, func(s *setup) { s.forward.Endpoints = []string{link.URL} })
	must(r.kv.Range(r.ctx, &pb.RangeRequest{Key: []byte("k")}))(t)

	link.Freeze()
	ctx, cancel := context.WithCancel(r.ctx)
	answer := make(chan error, 1)
	go func() { answer <- errOf(r.kv.Put(ctx, &pb.PutRequest{Key: []byte("/t/a/k"), Value: tooBig[6:]})) }()
	awaitWriteSent(t)
	cancel()
	wantStatus(t, "the cancelled put", <-answer, codes.Canceled, "")
	link.Resume()
	r.awaitKeys("/t/a/", 1)
	r.awaitReservations(0)
	wantRefusal(t, "the next put", errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/n")})), "t/a")
}

func TestALostWriteIsNotResentAndKeepsItsRoom(t *testing.T) {
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	r := startOn(t, etcd, func(s *setup) { s.forward.Endpoints = []string{link.URL} })
	client := r.client()
	must(client.Get(r.ctx, "k"))(t)

	link.Freeze()
	answer := make(chan error, 1)
	go func() { answer <- errOf(client.Put(r.ctx, "/t/a/k", "v")) }()
	awaitWriteSent(t)
	link.Cut()
	wantStatus(t, "the lost put", <-answer, codes.Unavailable, "quotaproxy: ")
	if got := r.enforcer.Health().Reservations; got != 1 {
		t.Errorf("%d reservations after an unknown outcome, want 1", got)
	}
	r.awaitMetric("quotaproxy_requests_total", 1, "Put")

	wantStatus(t, "a put that cannot leave", errOf(client.Put(r.ctx, "/t/b/k", "v")), codes.Unavailable, "quotaproxy: ")
	if got := r.enforcer.Health().Reservations; got > 1 {
		t.Errorf("a write that never left keeps its reservation")
	}
}

// awaitWriteSent returns once some write is waiting for etcd's reply.
func awaitWriteSent(t *testing.T) {
	t.Helper()
	stacks := make([]byte, 8<<20)
	etcdtest.Eventually(t, "a write to leave the proxy", func() error {
		for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
			if strings.Contains(stack, "serveWrite") && strings.Contains(stack, "clientStream).RecvMsg") {
				return nil
			}
		}
		return errors.New("none has")
	})
}

func TestAWaitingLockHoldsNoReservationAndCanBeCancelled(t *testing.T) {
	r := start(t)
	locks := v3lockpb.NewLockClient(r.conn)
	request := &v3lockpb.LockRequest{Name: []byte("/t/a/l")}
	must(locks.Lock(r.ctx, request))(t)

	ctx, cancel := context.WithCancel(r.ctx)
	answer := make(chan error, 1)
	go func() { answer <- errOf(locks.Lock(ctx, request)) }()
	r.awaitKeys("/t/a/l/", 2)
	r.awaitReservations(0)
	cancel()
	wantStatus(t, "the cancelled lock", <-answer, codes.Canceled, "")
	r.awaitKeys("/t/a/l/", 1)
}

func TestWritersNeverSeeAnErrorThatInvitesAResend(t *testing.T) {
	for _, err := range []error{
		status.Error(codes.Unavailable, "there is no connection available"),
		status.Error(codes.Unavailable, "there is no address available"),
		status.Error(codes.Canceled, "grpc: the client connection is closing"),
		status.FromContextError(context.DeadlineExceeded).Err(),
		rpctypes.ErrGRPCCanceled,
		rpctypes.ErrGRPCDeadlineExceeded,
	} {
		wantStatus(t, err.Error(), forWriter(t.Context(), err), codes.Unavailable, "quotaproxy: no answer from etcd")
	}
	for _, err := range []error{rpctypes.ErrGRPCTimeout, rpctypes.ErrGRPCNoSpace, rpctypes.ErrGRPCStopped, rpctypes.ErrGRPCLeaderChanged} {
		if got := forWriter(t.Context(), err); !errors.Is(got, err) || provesNotWritten(err, false) {
			t.Errorf("%v became %v, or was taken for proof that nothing was written", err, got)
		}
	}
}

// faultyConn panics in place of forwarding.
type faultyConn struct{ grpc.ClientConnInterface }

func TestAPanicIsAnsweredAndSettlesItsTicket(t *testing.T) {
	t.Parallel() // it waits out the grace period
	r := start(t)
	c := &call{path: pb.KV_Put_FullMethodName, method: r.methods[pb.KV_Put_FullMethodName], etcd: faultyConn{}, caller: &caller{address: &net.TCPAddr{}}}
	if err := c.request.encode(&pb.PutRequest{Key: []byte("/t/a/k")}); err != nil {
		t.Fatal(err)
	}
	err := func() (err error) {
		defer r.finish(c.method, time.Now(), &err)
		return r.serveOp(r.ctx, c)
	}()
	wantStatus(t, "the put", err, codes.Internal, "quotaproxy: internal error")
	r.awaitMetric("quotaproxy_panics_total", 1)
	r.awaitMetric("quotaproxy_requests_total", 1, "Put", "Internal")
	if got := r.enforcer.Health().Reservations; got != 1 {
		t.Errorf("%d reservations, want 1 for the grace period", got)
	}
	r.awaitReservations(0)
}
