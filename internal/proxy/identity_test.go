package proxy

import (
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

func TestUsersOfOneConnectionAreToldApart(t *testing.T) {
	t.Parallel()
	r := start(t, followAsRoot(t))
	addUsers(r.ctx, t, r.etcd.Client)
	must(r.etcd.Client.AuthEnable(r.ctx))(t)
	for _, name := range []string{"a", "b"} {
		token := must(pb.NewAuthClient(r.conn).Authenticate(r.ctx, &pb.AuthenticateRequest{Name: name, Password: password}))(t).Token
		as := metadata.AppendToOutgoingContext(r.ctx, rpctypes.TokenFieldNameGRPC, token)
		must(r.kv.Put(as, &pb.PutRequest{Key: []byte("/t/" + name + "/k")}))(t)
		must(pb.NewLeaseClient(r.conn).LeaseGrant(as, &pb.LeaseGrantRequest{TTL: 60}))(t)
		if err := r.enforcer.CatchUp(r.ctx); err != nil {
			t.Fatal(err)
		}
		want := enforce.Identity{Address: "127.0.0.1", User: name}
		if got := r.enforcer.Activity().Writers(time.Now(), 5, "t/"+name); len(got) != 1 || got[0].Client == (enforce.Client{}) || got[0].Client.Value() != want {
			t.Errorf("the writers of t/%s are %+v", name, got)
		}
	}
	if got := r.enforcer.Activity().Grantees(time.Now(), 5); len(got) != 2 || got[0].Writes != 1 {
		t.Errorf("the grantees are %+v", got)
	}
}
