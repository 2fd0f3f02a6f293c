package proxy

import (
	"regexp"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

// kind is how the proxy treats a method.
type kind uint8

const (
	stream     kind = iota // relayed both ways; unknown methods too
	plain                  // forwarded
	listing                // forwarded, and the reply may be of any size
	members                // forwarded, and the reply names the proxy
	authSwitch             // forwarded, and turns auth on or off
	login                  // forwarded, and its token is put to a name
	compaction             // forwarded, counted and logged
	leaseGrant             // forwarded, at the brake's pace

	// The requests for keys: two that cannot put any, and then the writes.
	read
	deletion
	put
	txn
	lock
	campaign
	proclaim
)

func (k kind) forKeys() bool { return k >= read }
func (k kind) writes() bool  { return k >= put }

var specialCalls = map[string]kind{
	pb.KV_Range_FullMethodName:                    read,
	pb.KV_DeleteRange_FullMethodName:              deletion,
	pb.KV_Put_FullMethodName:                      put,
	pb.KV_Txn_FullMethodName:                      txn,
	v3lockpb.Lock_Lock_FullMethodName:             lock,
	v3electionpb.Election_Campaign_FullMethodName: campaign,
	v3electionpb.Election_Proclaim_FullMethodName: proclaim,
	pb.Cluster_MemberList_FullMethodName:          members,
	pb.Cluster_MemberAdd_FullMethodName:           members,
	pb.Cluster_MemberRemove_FullMethodName:        members,
	pb.Cluster_MemberUpdate_FullMethodName:        members,
	pb.Cluster_MemberPromote_FullMethodName:       members,
	pb.KV_Compact_FullMethodName:                  compaction,
	pb.Lease_LeaseGrant_FullMethodName:            leaseGrant,
	pb.Lease_LeaseTimeToLive_FullMethodName:       listing,
	pb.Lease_LeaseLeases_FullMethodName:           listing,
	pb.Auth_Authenticate_FullMethodName:           login,
	pb.Auth_AuthEnable_FullMethodName:             authSwitch,
	pb.Auth_AuthDisable_FullMethodName:            authSwitch,
}

type method struct {
	label string // in metrics
	kind  kind
}

var unknownMethod = method{"unknown", stream}

func knownMethods() map[string]method {
	known := map[string]method{}
	add := func(service *grpc.ServiceDesc, labelPrefix string) {
		for _, call := range service.Methods {
			path := "/" + service.ServiceName + "/" + call.MethodName
			k, special := specialCalls[path]
			if !special {
				k = plain
			}
			known[path] = method{labelPrefix + call.MethodName, k}
		}
		for _, s := range service.Streams {
			known["/"+service.ServiceName+"/"+s.StreamName] = method{labelPrefix + s.StreamName, stream}
		}
	}
	for _, service := range []*grpc.ServiceDesc{
		&pb.KV_ServiceDesc, &pb.Watch_ServiceDesc, &pb.Lease_ServiceDesc, &pb.Cluster_ServiceDesc,
		&pb.Maintenance_ServiceDesc, &pb.Auth_ServiceDesc, &v3lockpb.Lock_ServiceDesc, &v3electionpb.Election_ServiceDesc,
	} {
		add(service, "")
	}
	add(&grpc_health_v1.Health_ServiceDesc, "Health")
	return known
}

var canonicalPath = regexp.MustCompile(`^/\w+(\.\w+)+/\w+$`)

// checkUnknownPath stops an unknown path that is not /package.Service/Method.
// Over TLS etcd routes through net/http, which reads "Pu%74" and "Put?" as Put
// and serves /v3/ from its gateway.
func checkUnknownPath(path string) error {
	if canonicalPath.MatchString(path) {
		return nil
	}
	service := strings.TrimPrefix(path[:max(strings.LastIndexByte(path, '/'), 0)], "/")
	if canonicalPath.MatchString("/" + service + "/M") {
		return status.Errorf(codes.Unimplemented, "unknown method %s for service %s", path[len(service)+2:], service)
	}
	return status.Errorf(codes.Unimplemented, "unknown service %s", service)
}
