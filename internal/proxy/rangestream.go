package proxy

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/proxy/wire"
)

// unreadFor is how long a RangeStream keeps its seats while its client takes no
// reply. etcd has stopped working for it by then, and its group must go on.
const unreadFor = time.Second

// rangeStream is a RangeStream to etcd, which takes seats as a Range does.
type rangeStream struct {
	grpc.ClientStream
	server *Server
	call   *call
	ctx    context.Context // ends with the stream
	began  time.Time       // when its request was sent; zero until then
	unread *time.Timer     // runs from one RecvMsg to the next

	mu    sync.Mutex
	seats *enforce.Call // nil until it has stopped waiting for them
	bytes int
}

func (r *rangeStream) SendMsg(request any) error {
	if m, ok := request.(*message); ok && r.began.IsZero() {
		r.began = time.Now()
		r.call.op, _ = wire.Range(m.data.Materialize()) // etcd is the judge of its form
		authorize := r.server.prepareSeats(r.call)
		err := r.server.admitting(r.ctx, func(ctx context.Context) error { return r.call.seats.Sit(ctx, authorize) })
		r.mu.Lock()
		r.seats = r.call.seats
		r.mu.Unlock()
		context.AfterFunc(r.ctx, r.end)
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
	r.seats.Rise(false)
}

func (r *rangeStream) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seats.Rise(false)
	r.seats.Count(true, r.bytes, time.Since(r.began))
}
