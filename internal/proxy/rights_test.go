package proxy

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

const password = "secret"

// addUsers adds root, and a and b, who may each use /t/NAME/.
func addUsers(ctx context.Context, t *testing.T, client *clientv3.Client) {
	t.Helper()
	for _, name := range []string{"root", "a", "b"} {
		prefix := "/t/" + name + "/"
		if err := errors.Join(
			errOf(client.UserAdd(ctx, name, password)),
			errOf(client.RoleAdd(ctx, name)),
			errOf(client.RoleGrantPermission(ctx, name, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite))),
			errOf(client.UserGrantRole(ctx, name, name)),
		); err != nil {
			t.Fatal(err)
		}
	}
}

func followAsRoot(t *testing.T) func(*setup) {
	passwordFile := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(s *setup) { s.own.Username, s.own.PasswordFile = "root", passwordFile }
}

func TestOnlyACallerWithRightsSeesARefusal(t *testing.T) {
	r := start(t, followAsRoot(t))
	lease := must(r.etcd.Client.Grant(r.ctx, 600))(t).ID
	revision := r.fill("/t/a/k")
	addUsers(r.ctx, t, r.etcd.Client)
	add := &pb.PutRequest{Key: []byte("/t/a/n")}
	wantRefusal(t, "with auth off", errOf(r.kv.Put(r.ctx, add)), "t/a")

	must(r.etcd.Client.AuthEnable(r.ctx))(t) // behind the proxy's back
	etcdtest.Eventually(t, "the proxy to notice auth", func() error {
		if err := errOf(r.kv.Put(r.ctx, add)); !errors.Is(err, rpctypes.ErrGRPCUserEmpty) {
			return errors.Join(errors.New("a caller with no token is not turned away"), err)
		}
		return nil
	})
	login := func(name string) (context.Context, string) {
		token := must(pb.NewAuthClient(r.conn).Authenticate(r.ctx, &pb.AuthenticateRequest{Name: name, Password: password}))(t).Token
		return metadata.AppendToOutgoingContext(r.ctx, rpctypes.TokenFieldNameGRPC, token), token
	}
	a, aToken := login("a")
	b, bToken := login("b")
	forged := metadata.AppendToOutgoingContext(r.ctx, rpctypes.TokenFieldNameGRPC, "forged")

	direct := etcdtest.Conn(t, r.etcd.URL)
	for _, c := range routes(revision, int64(lease)) {
		if c.name != "both" { // which also writes b's key
			wantRefusal(t, "a's "+c.name, r.conn.Invoke(a, c.path, c.request, &emptypb.Empty{}), "t/a")
		}
		for _, ctx := range []context.Context{b, forged, r.ctx} {
			want, got := direct.Invoke(ctx, c.path, c.request, &emptypb.Empty{}), r.conn.Invoke(ctx, c.path, c.request, &emptypb.Empty{})
			if want == nil || !errors.Is(got, want) {
				t.Errorf("another's %s: got %v, want %v", c.name, got, want)
			}
		}
	}
	for name, request := range map[string]*pb.TxnRequest{
		"a foreign read in the refused branch": {Compare: modIs("/t/a/k", 0), Success: ops(putOf("/t/a/n", nil), getOf("/t/b/k"))},
		"a foreign delete that cannot run":     {Success: ops(putOf("/t/a/n", nil)), Failure: ops(deleteOf("/t/b/k", ""))},
		"a foreign compare":                    {Compare: modIs("/t/b/k", 0), Success: ops(putOf("/t/a/n", nil))},
	} {
		if err := errOf(r.kv.Txn(a, request)); !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	for token, want := range map[string]string{aToken: "quota exceeded", bToken: "permission denied"} {
		reply := fetch(t, http.DefaultClient, http.MethodPost, r.url+"/v3/kv/put", `{"key":"L3QvYS9u"}`, "Authorization", token)
		if !strings.Contains(reply.Body, want) {
			t.Errorf("over JSON: got %+v, want %q", reply, want)
		}
	}

	// A write that would fit, by someone who may not make it, keeps no room.
	if err := errOf(r.kv.Put(a, &pb.PutRequest{Key: []byte("/t/b/k")})); !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
		t.Errorf("a's put in b's group: %v", err)
	}
	if got := r.enforcer.Health().Reservations; got != 0 {
		t.Errorf("denied writes hold %d reservations", got)
	}

	root, _ := login("root")
	raftIndex := func() uint64 {
		return must(pb.NewMaintenanceClient(direct).Status(root, &pb.StatusRequest{}))(t).RaftIndex
	}
	before := raftIndex()
	const retries = 20
	for range retries {
		wantRefusal(t, "a retry", errOf(r.kv.Put(a, add)), "t/a")
	}
	if probes := raftIndex() - before; probes > retries/2 {
		t.Errorf("%d retries made %d probes", retries, probes)
	}
	if got := must(r.kv.Put(b, &pb.PutRequest{Key: []byte("/t/b/k")}))(t).Header.Revision; got != revision+1 {
		t.Errorf("the first write that passed is at revision %d, want %d", got, revision+1)
	}
}

// etcd holds a call until it has applied the raft index that ends its token. A
// client that kept its token across a restore of etcd sends such calls.
func TestAWriteThatEtcdHoldsForItsTokenTakesNoRoom(t *testing.T) {
	r := start(t, followAsRoot(t))
	addUsers(r.ctx, t, r.etcd.Client)
	must(r.etcd.Client.AuthEnable(r.ctx))(t)
	token := must(pb.NewAuthClient(r.conn).Authenticate(r.ctx, &pb.AuthenticateRequest{Name: "a", Password: password}))(t).Token
	a := metadata.AppendToOutgoingContext(r.ctx, rpctypes.TokenFieldNameGRPC, token)
	whole := func(key string) *pb.PutRequest { return &pb.PutRequest{Key: []byte(key), Value: tooBig[len(key):]} }

	// Twice each: that etcd gave up on a token must not count as its answer.
	for _, field := range slices.Repeat([]string{rpctypes.TokenFieldNameGRPC, rpctypes.TokenFieldNameSwagger}, 2) {
		brief, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(r.ctx, field, "restored.999999999"), 100*time.Millisecond)
		if errOf(r.kv.Put(brief, whole("/t/a/held"))) == nil {
			t.Error("the put passed")
		}
		cancel()
		if got := r.enforcer.Health().Reservations; got != 0 {
			t.Fatalf("with the token in %q the write holds %d reservations", field, got)
		}
	}

	const writes = 100
	before := r.kvRequests()
	for range writes {
		must(r.kv.Put(a, whole("/t/a/k")))(t)
	}
	if got := r.kvRequests() - before; got > writes*1.2 {
		t.Errorf("etcd got %d requests for %d writes with one token", got, writes)
	}
}

// A Campaign needs more rights after it has put its key than before.
func TestACampaignDeniedAfterItWroteKeepsItsRoom(t *testing.T) {
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	r := startOn(t, etcd, followAsRoot(t), func(s *setup) { s.own.Endpoints = []string{link.URL} })
	addUsers(r.ctx, t, etcd.Client)
	must(pb.NewLeaseClient(r.conn).LeaseGrant(r.ctx, &pb.LeaseGrantRequest{ID: 7, TTL: 600}))(t)
	must(etcd.Client.RoleGrantPermission(r.ctx, "b", "/t/a/e/7", "", clientv3.PermissionType(clientv3.PermReadWrite)))(t)
	must(etcd.Client.AuthEnable(r.ctx))(t)
	token := must(pb.NewAuthClient(r.conn).Authenticate(r.ctx, &pb.AuthenticateRequest{Name: "b", Password: password}))(t).Token
	b := metadata.AppendToOutgoingContext(r.ctx, rpctypes.TokenFieldNameGRPC, token)
	campaign := func(name string) {
		err := errOf(v3electionpb.NewElectionClient(r.conn).Campaign(b, &v3electionpb.CampaignRequest{Name: []byte(name), Lease: 7}))
		wantStatus(t, name, err, codes.Unknown, "permission denied")
	}

	link.Freeze() // so that the watch cannot show the key
	campaign("/t/a/other")
	campaign("/t/a/e")
	if got := r.enforcer.Health().Reservations; got != 1 {
		t.Errorf("%d reservations, want 1 for the key that was written", got)
	}
	if got := must(r.kv.Range(b, &pb.RangeRequest{Key: []byte("/t/a/e/7")}))(t).Count; got != 1 {
		t.Error("the campaign left no key")
	}
	link.Resume()
}
