package upstream

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// handOverCodec gives its request away, as a codec that avoids copies does.
type handOverCodec struct{}

func (handOverCodec) Name() string                         { return "proto" }
func (handOverCodec) Unmarshal(mem.BufferSlice, any) error { return nil }
func (handOverCodec) Marshal(v any) (mem.BufferSlice, error) {
	request := v.(*mem.BufferSlice)
	data := *request
	*request = nil
	return data, nil
}

func TestLoginIsRenewed(t *testing.T) {
	t.Parallel()
	key := passwordFile(t, "a key for signing tokens")
	// A new password voids simple tokens, and outdates the revision in a JWT.
	for name, kind := range map[string]string{"simple": "simple", "jwt": "jwt,sign-method=HS256,priv-key=" + key} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd := startSecured(t, func(cfg *embed.Config) { cfg.AuthToken = kind })
			cfg := etcd.as("nobody")
			cfg.Username, cfg.PasswordFile = "proxy", passwordFile(t, "proxy-password")
			ctx, conn := patient(t), open(t, cfg).Own()
			rotate := func(password string) {
				t.Helper()
				_, err := etcd.root.UserChangePassword(ctx, "proxy", password)
				must(t, err)
				writeFile(t, cfg.PasswordFile, password)
			}

			must(t, put(ctx, conn, "/proxy/k")) // auth is still off
			etcd.enableAuth(t, "proxy")
			must(t, put(ctx, conn, "/proxy/k"))
			wantEtcdError(t, put(ctx, conn, "/root/k"), rpctypes.ErrGRPCPermissionDenied)

			rotate("second")
			stream := watch(ctx, t, conn, "/proxy/k")

			rotate("third")
			encoded, err := proto.Marshal(&pb.PutRequest{Key: []byte("/proxy/k")})
			must(t, err)
			must(t, conn.Invoke(ctx, pb.KV_Put_FullMethodName, &mem.BufferSlice{mem.SliceBuffer(encoded)}, nil, grpc.ForceCodecV2(handOverCodec{})))
			wantEvent(t, stream)

			rotate("fourth")
			_, err = v3lockpb.NewLockClient(conn).Lock(ctx, &v3lockpb.LockRequest{Name: []byte("/proxy/lock")})
			must(t, err)

			reply, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("/proxy/k")})
			must(t, err)
			if got := reply.Kvs[0].Version; got != 3 {
				t.Errorf("three puts made %d versions", got)
			}
		})
	}
}

func TestWrongPasswordIsEtcdsErrorUntilMended(t *testing.T) {
	t.Parallel()
	etcd := startSecured(t)
	etcd.enableAuth(t, "proxy")
	cfg := etcd.as("")
	cfg.Username, cfg.PasswordFile = "proxy", passwordFile(t, "wrong")
	ctx, conn := patient(t), open(t, cfg).Own()

	err := put(ctx, conn, "/proxy/k")
	wantEtcdError(t, err, rpctypes.ErrGRPCAuthFailed)
	if !NeverSent(err) {
		t.Error("a write that had no login counts as sent")
	}
	writeFile(t, cfg.PasswordFile, "proxy-password\r\n")
	etcdtest.Eventually(t, "the mended password", func() error { return put(ctx, conn, "/proxy/k") })
}

func TestDialLogsInPastADeadEndpoint(t *testing.T) {
	t.Parallel()
	etcd := startSecured(t)
	etcd.enableAuth(t, "a")
	pair := etcd.ca.Issue("")
	c, err := Dial(Client{
		Endpoints: []string{etcdtest.FreeAddr(t), etcd.URL},
		CAFile:    etcd.ca.File, CertFile: pair.CertFile, KeyFile: pair.KeyFile,
		Username: "a", Password: "a-password",
	}, zap.NewNop())
	must(t, err)
	defer c.Close()
	must(t, put(patient(t), c.Own(), "/a/k"))
}
