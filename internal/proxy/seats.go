package proxy

import (
	"context"
	"crypto/sha256"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/proxy/wire"
)

// serveAccess forwards a Range or a DeleteRange in its turn.
func (s *Server) serveAccess(ctx context.Context, c *call) error {
	parse := wire.RangeAccess
	if c.method.kind == deletion {
		parse = wire.DeleteAccess
	}
	request := c.request.data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer request.Free()
	seats := s.enforcer.NewCall([]enforce.Access{parse(request.ReadOnlyData())})
	defer s.rise(c, seats)
	if err := s.sit(ctx, c, seats); err != nil {
		return err
	}
	if err := c.forward(ctx); err != nil {
		return forClient(ctx, err)
	}
	return nil
}

// sit returns once c has its seats, or else the status for the client. It also
// chooses c's connection.
func (s *Server) sit(ctx context.Context, c *call, seats *enforce.Call) error {
	c.bulk = s.bulk.takes(seats)
	if !seats.Limited() {
		return nil
	}
	seats.Authorized = s.rights.authIsOff(c)
	return s.admitting(ctx, func(ctx context.Context) error {
		return seats.Sit(ctx, func(ctx context.Context) error { return s.rights.checkVisits(ctx, c, seats) })
	})
}

// rise gives back c's seats.
func (s *Server) rise(c *call, seats *enforce.Call) {
	size := c.reply.data.Len()
	seats.End(size)
	s.bulk.saw(size)
}

// authIsOff reports whether auth was off a short while ago. For seats that is
// enough, and asking each second would show in every tenant's latency.
func (r *rights) authIsOff(c *call) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.authOn && !c.hasToken() && time.Since(r.authUntil) < authOnTTL
}

// checkVisits returns nil if the caller has some right in each of a call's groups.
// Without that, anyone could keep a group's seats busy with calls that etcd denies.
func (r *rights) checkVisits(ctx context.Context, c *call, seats *enforce.Call) error {
	if on, err := r.authIsOn(ctx, c); err != nil || !on {
		return err
	}
	caller, err := grantFor(c, &pb.TxnRequest{})
	if err != nil {
		return err
	}
	for _, v := range seats.Visits {
		g := grant(sha256.Sum256(append(caller[:], v.Group...)))
		if r.granted(g) {
			continue
		}
		a := v.Accesses[0]
		op := rangeOp(&pb.RangeRequest{Key: a.Key, RangeEnd: a.End, Serializable: true})
		if a.Writes {
			op = &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: a.Key, RangeEnd: a.End}}}
		}
		if err := c.probe(ctx, []*pb.RequestOp{op}); err != nil {
			return err
		}
		r.remember(g, grantTTL)
	}
	return nil
}

// unreadFor is how long a RangeStream keeps its seats while its client takes no
// reply. etcd has stopped working for it by then, and its group must go on.
const unreadFor = time.Second

// rangeStream is a RangeStream to etcd, which takes seats as a Range does.
type rangeStream struct {
	grpc.ClientStream
	server *Server
	call   *call
	ctx    context.Context // ends with the stream
	sent   bool
	unread *time.Timer // runs from one RecvMsg to the next

	mu    sync.Mutex
	seats *enforce.Call // from when it has them until the stream ends
	bytes int
}

func (r *rangeStream) SendMsg(request any) error {
	if m, ok := request.(*message); ok && !r.sent {
		r.sent = true
		seats := r.server.enforcer.NewCall([]enforce.Access{wire.RangeAccess(m.data.Materialize())})
		err := r.server.sit(r.ctx, r.call, seats)
		r.mu.Lock()
		r.seats = seats
		r.mu.Unlock()
		context.AfterFunc(r.ctx, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			seats.End(r.bytes)
			r.seats = nil
		})
		if err != nil {
			return err
		}
	}
	return r.ClientStream.SendMsg(request)
}

func (r *rangeStream) RecvMsg(reply any) error {
	if r.unread != nil {
		r.unread.Stop()
	}
	err := r.ClientStream.RecvMsg(reply)
	if m, ok := reply.(*message); ok && err == nil {
		r.unread = time.AfterFunc(unreadFor, r.rise)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.bytes += m.data.Len()
	}
	return err
}

func (r *rangeStream) rise() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seats != nil {
		r.seats.Rise()
	}
}
