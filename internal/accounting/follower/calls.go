package follower

import (
	"context"
	"fmt"
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcderr"
)

const (
	// callTimeout bounds a call that reads one key or opens a watch.
	callTimeout = 5 * time.Second
	// pageTimeout bounds a call that makes etcd walk many keys.
	pageTimeout = 2 * time.Minute
)

// zeroKey is the smallest key. As the end of a range it means "no end".
var zeroKey = []byte{0}

// requireLeader makes a member that is cut off from its cluster fail the call.
// Otherwise it would just go quiet.
func requireLeader(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
}

// readRange makes one linearizable Range call. A reply of several keys that is
// larger than maxPageBytes fails with ResourceExhausted.
func readRange(ctx context.Context, conn grpc.ClientConnInterface, timeout time.Duration, request *pb.RangeRequest, into *reply) error {
	ctx, cancel := context.WithTimeout(requireLeader(ctx), timeout)
	defer cancel()
	bound := maxPageBytes
	if request.Limit == 1 || len(request.RangeEnd) == 0 {
		bound = math.MaxInt32 // one key cannot be read in parts
	}
	return conn.Invoke(ctx, pb.KV_Range_FullMethodName, request, into, callOptions(bound)...)
}

// tooLarge reports whether a reply passed the proxy's bound, or etcd's of 2 GiB.
func tooLarge(err error) bool { return status.Code(err) == codes.ResourceExhausted }

// readHead asks for etcd's current revision and its cluster id.
func readHead(ctx context.Context, conn grpc.ClientConnInterface, timeout time.Duration) (summary, error) {
	var r reply
	err := readRange(ctx, conn, timeout, &pb.RangeRequest{Key: zeroKey, CountOnly: true}, &r)
	return r.summary, err
}

// countKeys counts the whole keyspace at a revision; 0 is the head.
func countKeys(ctx context.Context, conn grpc.ClientConnInterface, revision int64) (int64, error) {
	var r reply
	err := readRange(ctx, conn, pageTimeout, &pb.RangeRequest{Key: zeroKey, RangeEnd: zeroKey, Revision: revision, CountOnly: true}, &r)
	return r.count, err
}

// causeOf replaces the bare "context canceled" of a call with the reason.
func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// WithAdvice adds the remedy to an error that only an operator can mend.
func WithAdvice(err error, user string) error {
	if user == "" {
		user = "USER"
	}
	switch {
	case etcderr.Is(err, rpctypes.ErrGRPCPermissionDenied):
		return fmt.Errorf("%w; counting usage needs read permission on every key, so run: "+
			"etcdctl role add quotaproxy; etcdctl role grant-permission quotaproxy read '' --from-key; "+
			"etcdctl user grant-role %s quotaproxy", err, user)
	case etcderr.Is(err, rpctypes.ErrGRPCUserEmpty):
		return fmt.Errorf("%w; etcd has authentication on, so give a user name and password, or a client certificate", err)
	}
	return err
}
