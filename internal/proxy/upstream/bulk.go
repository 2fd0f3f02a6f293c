package upstream

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// Bulk is the option for a call that moves many bytes, which then has another
// connection than small calls. HTTP/2 takes turns among a connection's streams,
// but only until the bytes are written: a small message still waits behind the
// megabytes that the sockets' buffers hold.
var Bulk grpc.CallOption = bulkOption{}

type bulkOption struct{ grpc.EmptyCallOption }

func (l *link) connFor(method string, opts []grpc.CallOption) *grpc.ClientConn {
	if method == pb.KV_RangeStream_FullMethodName || slices.Contains(opts, Bulk) {
		return l.bulk
	}
	return l.calls
}
