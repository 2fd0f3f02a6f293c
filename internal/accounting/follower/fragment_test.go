package follower

import (
	"context"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// watchTap notes the request that opens a watch.
type watchTap struct {
	grpc.ClientConnInterface
	grpc.ClientStream
	created *pb.WatchCreateRequest
}

func (w *watchTap) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (_ grpc.ClientStream, err error) {
	w.ClientStream, err = w.ClientConnInterface.NewStream(ctx, desc, method, options...)
	return w, err
}

func (w *watchTap) SendMsg(m any) error {
	if request, ok := m.(*pb.WatchRequest); ok {
		w.created = request.GetCreateRequest()
	}
	return w.ClientStream.SendMsg(m)
}

// Either option would make a wide delete reach the ledger far later.
func TestTheWatchAsksForNoFragmentsOrOldValues(t *testing.T) {
	t.Parallel()
	tap := &watchTap{ClientConnInterface: etcdtest.Conn(t, etcdtest.Start(t).URL)}
	s, err := openSession(t.Context(), tap, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	if tap.created == nil || tap.created.Fragment || tap.created.PrevKv {
		t.Errorf("the watch asks for %v", tap.created)
	}
}
