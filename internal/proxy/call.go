package proxy

import (
	"context"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// call is one unary request on its way through, from gRPC or from the gateway.
type call struct {
	path   string
	method method
	caller *caller
	md     metadata.MD // for etcd
	etcd   grpc.ClientConnInterface
	intake *intake

	op    enforce.Op    // if the request is for keys
	seats *enforce.Call // nil unless it takes any
	bulk  bool          // it is expected to move many bytes

	request, reply  message
	header, trailer metadata.MD // from etcd
}

func (c *call) free() {
	c.request.free()
	c.reply.free()
}

// handle serves every gRPC method.
func (s *Server) handle(_ any, down grpc.ServerStream) (err error) {
	ctx := down.Context()
	path, _ := grpc.Method(ctx)
	m, known := s.methods[path]
	if !known {
		m = unknownMethod
	}
	defer s.finish(m, time.Now(), &err)
	if !known {
		if err := checkUnknownPath(path); err != nil {
			return err
		}
	}
	client, _ := peer.FromContext(ctx)
	from := client.AuthInfo.(*caller)
	md, _ := metadata.FromIncomingContext(ctx)
	dropHopHeaders(md)
	if m.kind == stream {
		return s.relay(down, path, from, md)
	}

	requests := s.newReceiver(ctx, from)
	defer requests.close()
	c := &call{path: path, method: m, caller: from, md: md, intake: &requests.intake}
	defer c.free()
	if err := requests.only(&c.request); err != nil {
		return err
	}
	err = s.serveCall(ctx, c)
	if dropHopHeaders(c.header); len(c.header) > 0 {
		_ = down.SetHeader(c.header) // fails only if the client has gone
	}
	if dropHopHeaders(c.trailer); len(c.trailer) > 0 {
		down.SetTrailer(c.trailer)
	}
	if err != nil {
		return err
	}
	return down.SendMsg(&c.reply)
}

// finish, when deferred, turns a panic into an error and records the request.
func (s *Server) finish(m method, start time.Time, err *error) {
	if cause := recover(); cause != nil {
		*err = s.panicked(m.label, cause)
	}
	s.metrics.count(m, *err)
	if m.kind != stream {
		s.metrics.duration.WithLabelValues(m.label).Observe(time.Since(start).Seconds())
	}
}

func (s *Server) panicked(where string, cause any) error {
	s.metrics.panics.Inc()
	s.log.Error("panic while serving a request", zap.String("method", where), zap.Any("panic", cause), zap.Stack("stack"))
	return errPanic
}

// dropHopHeaders removes what each gRPC transport sets for itself, and what
// HTTP ties to one connection. etcd would fail a write that had the latter with
// an error that proves nothing, so that it kept its room whoever sent it.
func dropHopHeaders(md metadata.MD) {
	for name := range md {
		switch name {
		case ":authority", "content-type", "user-agent", "grpc-accept-encoding",
			"connection", "content-length", "expect", "host", "keep-alive", "proxy-connection", "trailer", "transfer-encoding", "upgrade":
			delete(md, name)
		}
	}
}

// serveCall fills in c's reply, or returns the status for the client.
func (s *Server) serveCall(ctx context.Context, c *call) (err error) {
	s.calls.Add(1)
	defer s.calls.Add(-1)
	if c.etcd, err = s.upstream.For(c.caller.cert); err != nil {
		return err
	}
	if c.method.kind.forKeys() {
		return s.serveOp(ctx, c)
	}
	if c.method.kind == leaseGrant {
		if err := s.admitting(ctx, func(ctx context.Context) error { return s.enforcer.AdmitLease(ctx, c.caller.number) }); err != nil {
			return err
		}
	}
	if c.method.kind == authSwitch {
		defer s.rights.forget()
	}
	if err := c.forward(ctx); err != nil {
		return forClient(ctx, err)
	}
	if c.method.kind == compaction {
		s.noteCompaction(c)
	}
	if c.method.kind == members {
		return s.advertiseIn(c)
	}
	return nil
}

// forward sends the request to etcd, once.
func (c *call) forward(ctx context.Context) error {
	opts := []grpc.CallOption{raw, grpc.Header(&c.header), grpc.Trailer(&c.trailer)}
	if c.bulk {
		opts = append(opts, upstream.Bulk)
	}
	return c.etcd.Invoke(c.outgoing(ctx), c.path, &c.request, &c.reply, opts...)
}

// outgoing gives ctx the caller's metadata, and with it the caller's token.
func (c *call) outgoing(ctx context.Context) context.Context {
	if len(c.md) == 0 {
		return ctx
	}
	return metadata.NewOutgoingContext(ctx, c.md)
}
