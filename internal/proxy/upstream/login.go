package upstream

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcderr"
)

// Each wrong password costs etcd a bcrypt, so one refusal answers for this long.
const refusalMemory = time.Second

// login adds the proxy's token to calls, and gets a new one when etcd asks.
type login struct {
	conn     grpc.ClientConnInterface
	voter    grpc.ClientConnInterface // logs in if conn leads to a learner; may be nil
	user     string
	password func() (string, error)

	token atomic.Pointer[string] // nil before the first login; "" while auth is off

	turn      chan struct{} // held while logging in; guards the fields below
	refusal   error
	refusedAt time.Time
}

func newLogin(conn grpc.ClientConnInterface, user string, password func() (string, error)) *login {
	return &login{conn: conn, user: user, password: password, turn: make(chan struct{}, 1)}
}

func readPassword(file string) (string, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("etcd.password_file: %w", err)
	}
	password := strings.TrimRight(string(data), "\r\n")
	if password == "" {
		return "", fmt.Errorf("etcd.password_file: %s is empty", file)
	}
	return password, nil
}

// Invoke implements grpc.ClientConnInterface.
func (l *login) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	if blocking(method) {
		// These can find their token expired after they have written.
		token, err := l.checkedToken(ctx)
		if err != nil {
			return err
		}
		return l.conn.Invoke(withToken(ctx, token), method, request, reply, opts...)
	}
	token, err := l.currentToken(ctx)
	if err != nil {
		return err
	}
	opts = encodeOnce(opts)
	err = l.conn.Invoke(withToken(ctx, token), method, request, reply, opts...)
	if !wantsLogin(err, *token) {
		return err
	}
	if token, err = l.renew(ctx, token); err != nil {
		return err
	}
	return l.conn.Invoke(withToken(ctx, token), method, request, reply, opts...)
}

// NewStream implements grpc.ClientConnInterface.
func (l *login) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	token, err := l.checkedToken(ctx)
	if err != nil {
		return nil, err
	}
	return l.conn.NewStream(withToken(ctx, token), desc, method, opts...)
}

// wantsLogin reports whether etcd turned a call away, before running it, for a
// reason that a new token may mend.
func wantsLogin(err error, token string) bool {
	if etcderr.Is(err, rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCAuthOldRevision, rpctypes.ErrGRPCUserEmpty) {
		return true
	}
	// Auth has just been enabled, and etcd took us for our certificate's CN.
	return token == "" && etcderr.Is(err, rpctypes.ErrGRPCPermissionDenied)
}

func (l *login) currentToken(ctx context.Context) (*string, error) {
	if token := l.token.Load(); token != nil {
		return token, nil
	}
	return l.renew(ctx, nil)
}

// checkedToken returns a token that etcd accepts now, for a call that cannot be
// tried twice. A watch reports a bad token inside a reply, where we do not look.
func (l *login) checkedToken(ctx context.Context) (*string, error) {
	token := l.token.Load()
	if token != nil && *token != "" {
		check := &pb.RangeRequest{Key: probeRequest.Key, CountOnly: true, Serializable: true}
		_, err := pb.NewKVClient(l.conn).Range(withToken(withoutMetadata(ctx), token), check)
		if !wantsLogin(err, *token) {
			return token, nil
		}
	}
	return l.renew(ctx, token)
}

// renew replaces the token old, unless another call already has.
func (l *login) renew(ctx context.Context, old *string) (*string, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, unsent(status.FromContextError(ctx.Err()).Err())
	}
	if token := l.token.Load(); token != old {
		return token, nil
	}
	if time.Since(l.refusedAt) < refusalMemory {
		return nil, l.refusal
	}
	password, err := l.password()
	if err != nil {
		return nil, unsent(status.Errorf(codes.Unavailable, "quotaproxy: cannot log in to etcd: %v", err))
	}
	var token string
	request := &pb.AuthenticateRequest{Name: l.user, Password: password}
	reply, err := pb.NewAuthClient(l.conn).Authenticate(withoutMetadata(ctx), request)
	if l.voter != nil && etcderr.Is(err, rpctypes.ErrGRPCNotSupportedForLearner) {
		// A learner gives no tokens, but takes those of any other member.
		reply, err = pb.NewAuthClient(l.voter).Authenticate(withoutMetadata(ctx), request)
	}
	switch {
	case err == nil:
		token = reply.Token
	case etcderr.Is(err, rpctypes.ErrGRPCAuthNotEnabled):
	case etcderr.Is(err, rpctypes.ErrGRPCAuthFailed):
		l.refusal, l.refusedAt = unsent(err), time.Now()
		return nil, l.refusal
	default:
		return nil, unsent(err)
	}
	l.token.Store(&token)
	return &token, nil
}

func withToken(ctx context.Context, token *string) context.Context {
	if *token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
}

func withoutMetadata(ctx context.Context) context.Context {
	return metadata.NewOutgoingContext(ctx, nil)
}

// encodeOnce makes a call with a codec of its own safe to try twice. Such a
// codec may hand its buffers over to gRPC, which frees them after one sending.
func encodeOnce(opts []grpc.CallOption) []grpc.CallOption {
	if codec := forcedCodec(opts); codec != nil {
		return append(slices.Clip(opts), grpc.ForceCodecV2(&onceCodec{CodecV2: codec}))
	}
	return opts
}

type onceCodec struct {
	encoding.CodecV2
	encoded bool
	request mem.SliceBuffer
}

func (c *onceCodec) Marshal(v any) (mem.BufferSlice, error) {
	if !c.encoded {
		data, err := c.CodecV2.Marshal(v)
		if err != nil {
			return nil, err
		}
		c.request, c.encoded = data.Materialize(), true
		data.Free()
	}
	return mem.BufferSlice{c.request}, nil
}
