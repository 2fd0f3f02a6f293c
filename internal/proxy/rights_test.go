package proxy

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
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

func TestOnlyACallerWithRightsSeesARefusal(t *testing.T) {
	passwordFile := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		t.Fatal(err)
	}
	r := start(t, func(s *setup) { s.own.Username, s.own.PasswordFile = "root", passwordFile })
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
