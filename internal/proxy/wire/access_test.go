package wire

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

func TestASortedRangeIsWeighedWhole(t *testing.T) {
	for _, c := range []struct {
		request  *pb.RangeRequest
		limit    int64
		keysOnly bool
	}{
		{&pb.RangeRequest{Limit: 1, KeysOnly: true}, 1, true},
		{&pb.RangeRequest{Limit: 1, KeysOnly: true, SortOrder: pb.RangeRequest_ASCEND}, 0, true},
		{&pb.RangeRequest{Limit: 1, MinModRevision: 5}, 0, false},
		{&pb.RangeRequest{Limit: 1, KeysOnly: true, SortTarget: pb.RangeRequest_VALUE}, 0, false},
	} {
		msg, err := proto.Marshal(c.request)
		if a := RangeAccess(msg); err != nil || a.Limit != c.limit || a.KeysOnly != c.keysOnly {
			t.Errorf("%v is read as %+v (%v)", c.request, a, err)
		}
	}
}
