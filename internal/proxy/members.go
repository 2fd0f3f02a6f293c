package proxy

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

type memberReply interface {
	proto.Message
	GetMembers() []*pb.Member
}

// advertiseIn replaces the client URLs in a reply that lists members, so that
// clients which discover endpoints stay on the proxy.
func (s *Server) advertiseIn(c *call) error {
	var reply memberReply = &pb.MemberListResponse{} // remove, update and promote have the same fields
	if c.path == pb.Cluster_MemberAdd_FullMethodName {
		reply = &pb.MemberAddResponse{}
	}
	if err := c.reply.decode(reply); err != nil {
		return status.Errorf(codes.Internal, "quotaproxy: cannot read etcd's member list: %v", err)
	}
	for _, member := range reply.GetMembers() {
		if len(member.ClientURLs) > 0 { // a member that has not started has none
			member.ClientURLs = s.urlsFor(c.caller)
		}
	}
	if err := c.reply.encode(reply); err != nil {
		return status.Errorf(codes.Internal, "quotaproxy: cannot write the member list: %v", err)
	}
	return nil
}

func (s *Server) urlsFor(from *caller) []string {
	if len(s.advertise) > 0 {
		return s.advertise
	}
	scheme := "http"
	if from.reached.Network() == "unix" {
		scheme = "unix"
	}
	if s.tls != nil {
		scheme += "s"
	}
	return []string{scheme + "://" + from.reached.String()}
}
