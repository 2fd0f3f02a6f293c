package upstream

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

const (
	// gRPC does not tell a connection's stream limit; it just makes new streams
	// wait. One that waits for fullAfter tries another connection.
	fullAfter       = 250 * time.Millisecond
	maxLastingConns = 256

	idleTimeout = time.Minute
)

// lasting reports whether a call of the method may stay open for hours.
func lasting(method string) bool {
	switch method {
	case "/etcdserverpb.Watch/Watch", "/etcdserverpb.Lease/LeaseKeepAlive",
		"/v3electionpb.Election/Observe", "/grpc.health.v1.Health/Watch":
		return true
	}
	return blocking(method)
}

// blocking reports whether the method writes a key and then waits for its turn.
func blocking(method string) bool {
	return method == "/v3lockpb.Lock/Lock" || method == "/v3electionpb.Election/Campaign"
}

// maintenance reports whether the method is long work for one member, which it
// may well slow down. Such a call stays with its member when traffic moves.
func maintenance(method string) bool {
	switch method {
	case pb.Maintenance_Defragment_FullMethodName, pb.Maintenance_Snapshot_FullMethodName,
		pb.Maintenance_Hash_FullMethodName, pb.Maintenance_HashKV_FullMethodName:
		return true
	}
	return false
}

// link is one identity's connections to one member. Lasting calls have
// connections of their own, so that they cannot use up the streams that etcd
// allows (--max-concurrent-streams) and leave none for reads and writes. Bulk calls
// have one too.
type link struct {
	id     *identity
	member *member
	calls  *grpc.ClientConn
	bulk   *grpc.ClientConn
	cut    atomic.Bool // we have begun to close it

	keepalives    context.Context // they end with it
	endKeepalives context.CancelFunc

	mu      sync.Mutex
	lasting []*lastingConn
}

type lastingConn struct {
	*grpc.ClientConn
	open     int // streams open or opening; under link.mu
	capacity int // how many were open when it was found full, or 0; under link.mu
}

func newLink(id *identity, m *member) (*link, error) {
	calls, err := id.dial(m, callWindow, id.idle)
	if err != nil {
		return nil, err
	}
	bulk, err := id.dial(m, callWindow, id.idle)
	if err != nil {
		_ = calls.Close()
		return nil, err
	}
	l := &link{id: id, member: m, calls: calls, bulk: bulk}
	l.keepalives, l.endKeepalives = context.WithCancel(context.Background())
	return l, nil
}

func (l *link) invoke(ctx context.Context, method string, request, reply any, opts []grpc.CallOption) error {
	if lasting(method) || maintenance(method) {
		stream, err := l.newStream(ctx, &grpc.StreamDesc{}, method, opts)
		if err != nil {
			return err
		}
		if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		return stream.RecvMsg(reply)
	}
	// gRPC fills in the peer only if the call got a stream on a connection.
	var reached peer.Peer
	err := l.connFor(method, opts).Invoke(ctx, method, request, reply, append(slices.Clip(opts), grpc.Peer(&reached))...)
	switch {
	case err == nil:
		return nil
	case reached.Addr == nil:
		return l.notStarted(ctx, err)
	}
	return l.explain(ctx, err)
}

func (l *link) newStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts []grpc.CallOption) (grpc.ClientStream, error) {
	var inner grpc.ClientStream
	var err error
	switch {
	case lasting(method):
		inner, err = l.newLastingStream(ctx, desc, method, opts)
	case maintenance(method):
		inner, err = l.newLoneStream(ctx, desc, method, opts)
	default:
		inner, err = l.connFor(method, opts).NewStream(ctx, desc, method, opts...)
	}
	if err != nil {
		return nil, l.notStarted(ctx, err)
	}
	return &linkStream{ClientStream: inner, link: l, ctx: ctx}, nil
}

// newLoneStream opens a stream on a connection of its own, which outlives the link.
func (l *link) newLoneStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts []grpc.CallOption) (grpc.ClientStream, error) {
	conn, err := l.id.dial(l.member, callWindow, 0)
	if err != nil {
		return nil, err
	}
	inUse, done := context.WithCancel(l.id.lifetime())
	context.AfterFunc(inUse, func() { _ = conn.Close() })
	stream, err := conn.NewStream(ctx, desc, method, append(slices.Clip(opts), grpc.OnFinish(func(error) { done() }))...)
	if err != nil {
		done()
	}
	return stream, err
}

func (l *link) newLastingStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts []grpc.CallOption) (grpc.ClientStream, error) {
	for {
		conn, err := l.acquire()
		if err != nil {
			return nil, err
		}
		attempt, cancel := context.WithCancel(ctx)
		untie := func() bool { return false }
		if method == pb.Lease_LeaseKeepAlive_FullMethodName {
			untie = context.AfterFunc(l.keepalives, cancel)
		}
		release := sync.OnceFunc(func() {
			untie()
			cancel()
			l.release(conn)
		})
		connected := conn.GetState() == connectivity.Ready
		timer := time.AfterFunc(fullAfter, cancel)
		stream, err := conn.NewStream(attempt, desc, method, append(slices.Clip(opts), grpc.OnFinish(func(error) { release() }))...)
		inTime := timer.Stop()
		if inTime && err == nil {
			return stream, nil
		}
		release()
		if ctx.Err() != nil {
			return nil, status.FromContextError(ctx.Err()).Err()
		}
		if inTime {
			return nil, err
		}
		// No message has been sent, so the stream may start again. Only a wait
		// on a working connection means that it is full.
		if err != nil && connected && conn.GetState() == connectivity.Ready {
			l.mu.Lock()
			conn.capacity = max(conn.open, 1)
			l.mu.Unlock()
		}
	}
}

func (l *link) release(conn *lastingConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Forget the limit when that costs nothing: etcd may restart with another.
	if conn.open--; conn.open == 0 {
		conn.capacity = 0
	}
}

// acquire counts one more stream on the first connection that has room.
func (l *link) acquire() (*lastingConn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut.Load() {
		return nil, errCut
	}
	for _, conn := range l.lasting {
		if conn.capacity == 0 || conn.open < conn.capacity {
			conn.open++
			return conn, nil
		}
	}
	if len(l.lasting) == maxLastingConns {
		return nil, status.Errorf(codes.Unavailable, "%d connections are full of streams; raise etcd's --max-concurrent-streams", maxLastingConns)
	}
	dialed, err := l.id.dial(l.member, streamWindow, idleTimeout)
	if err != nil {
		return nil, err
	}
	conn := &lastingConn{ClientConn: dialed, open: 1}
	l.lasting = append(l.lasting, conn)
	return conn, nil
}

func (l *link) hasStreams() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.lasting, func(conn *lastingConn) bool { return conn.open > 0 })
}

// ending reports whether we have begun to end some or all of the link's calls.
func (l *link) ending() bool { return l.cut.Load() || l.keepalives.Err() != nil }

func (l *link) closeLasting() {
	l.cut.Store(true)
	l.mu.Lock()
	conns := l.lasting
	l.lasting = nil
	l.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
}

func (l *link) close() {
	l.closeLasting()
	_, _ = l.calls.Close(), l.bulk.Close()
}

func (l *link) notStarted(ctx context.Context, err error) error {
	if l.ending() && ctx.Err() == nil {
		return unsent(errCut)
	}
	return unreachable(err)
}

// explain replaces the Canceled that comes of closing the link.
func (l *link) explain(ctx context.Context, err error) error {
	if err != nil && (l.ending() || l.id.lifetime().Err() != nil) && ctx.Err() == nil && status.Code(err) == codes.Canceled {
		return errCut
	}
	return err
}

// linkStream ends with Unavailable when its link is closed.
type linkStream struct {
	grpc.ClientStream
	link *link
	ctx  context.Context // the caller's; the stream's own also ends when it does
}

func (s *linkStream) SendMsg(m any) error { return s.link.explain(s.ctx, s.ClientStream.SendMsg(m)) }
func (s *linkStream) RecvMsg(m any) error { return s.link.explain(s.ctx, s.ClientStream.RecvMsg(m)) }
