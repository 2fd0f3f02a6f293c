package upstream

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/proxy/certfile"
)

// identity sends calls to the current member under one certificate.
type identity struct {
	cluster *Cluster
	pair    *certfile.Pair // nil: no certificate
	idle    time.Duration  // when to hang up an unused connection; 0: never

	// A tenant's life ends when it is retired. Others' last as long as the cluster.
	life context.Context
	end  context.CancelFunc

	link    atomic.Pointer[link] // nil until needed; written under cluster.mu
	retired bool                 // under cluster.mu
}

// Invoke implements grpc.ClientConnInterface.
func (id *identity) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	return id.send(ctx, func(l *link) error {
		return whileWanted(ctx, opts, func(opts []grpc.CallOption) error {
			return l.invoke(ctx, method, request, reply, opts)
		})
	})
}

// NewStream implements grpc.ClientConnInterface.
func (id *identity) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	var stream grpc.ClientStream
	err := id.send(ctx, func(l *link) (err error) {
		stream, err = l.newStream(ctx, desc, method, opts)
		return err
	})
	return stream, err
}

// send runs call on the current member. If the call could not even leave, and
// another member turns out to be well, it goes there instead.
func (id *identity) send(ctx context.Context, call func(*link) error) error {
	l, err := id.connect()
	if err != nil {
		return err
	}
	err = call(l)
	if err == nil || !NeverSent(err) || clientOf(ctx).Err() != nil {
		return err
	}
	if h := id.cluster.health; h == nil || !h.awaitMove(clientOf(ctx), l.member) {
		return err
	}
	if l, err = id.connect(); err != nil {
		return err
	}
	return call(l)
}

func (id *identity) connect() (*link, error) {
	if l := id.link.Load(); l != nil {
		return l, nil
	}
	c := id.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := id.link.Load(); l != nil {
		return l, nil
	}
	if id.retired || c.ctx.Err() != nil {
		return nil, unsent(errCut)
	}
	l, err := newLink(id, c.current.Load())
	if err != nil {
		return nil, unsent(err)
	}
	id.link.Store(l)
	c.linked[id] = struct{}{}
	return l, nil
}

// retire ends the identity's calls and refuses later ones.
func (id *identity) retire() {
	c := id.cluster
	c.mu.Lock()
	id.retired = true
	delete(c.linked, id)
	l := id.link.Swap(nil)
	c.mu.Unlock()
	if id.end(); l != nil {
		l.close()
	}
}

func (id *identity) lifetime() context.Context { return cmp.Or(id.life, id.cluster.ctx) }
