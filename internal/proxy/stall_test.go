package proxy

import (
	"context"
	"net"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
)

type slowConn struct {
	net.Conn
	pace *rate.Limiter
}

func (c slowConn) Write(p []byte) (written int, _ error) {
	for piece := range slices.Chunk(p, c.pace.Burst()) {
		time.Sleep(c.pace.ReserveN(time.Now(), len(piece)).Delay())
		n, err := c.Conn.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func TestRequestsThatShareASlowLinkKeepTheirPlaces(t *testing.T) {
	t.Parallel() // it waits out stallTime
	r := start(t)
	r.occupy(2)
	pace := rate.NewLimiter(64<<10, 4<<10)
	slow := must(grpc.NewClient(r.addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			c, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			return slowConn{c, pace}, err
		})))(t)
	defer slow.Close()
	large := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 2*smallRequest)}
	var puts errgroup.Group
	for range 4 {
		puts.Go(func() error { return errOf(pb.NewKVClient(slow).Put(r.ctx, large)) })
	}
	r.awaitTier(0, cap(r.tiers[0].places), 2)
	defer time.AfterFunc(stallTime+2*stallCheck, func() { pace.SetLimit(rate.Inf) }).Stop()
	if err := puts.Wait(); err != nil {
		t.Error(err)
	}
}

func TestAStalledConnectionLosesAllItsLargeRequestsAtOnce(t *testing.T) {
	t.Parallel() // it waits out stallTime
	r := start(t)
	r.occupy(2)
	full := cap(r.tiers[0].places)
	large := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 2*smallRequest)}
	var unfinished [8]grpc.ClientStream
	for i := range unfinished {
		unfinished[i] = must(r.conn.NewStream(r.ctx, bothWays, pb.KV_Put_FullMethodName))(t)
		if err := unfinished[i].SendMsg(large); err != nil {
			t.Fatal(err)
		}
	}
	r.awaitTier(0, full, len(unfinished)-2)

	// Taken in turns, the last two would stay, since nobody would wait behind them.
	for _, call := range unfinished {
		wantStatus(t, "a stalled call", call.RecvMsg(&pb.PutResponse{}), codes.Unavailable, "to arrive")
	}
	r.awaitTier(0, full-2, 0)
	r.awaitKeys("k", 0)
	must(r.kv.Put(r.ctx, large))(t) // the connection itself is kept
}
