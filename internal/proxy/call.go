package proxy

import (
	"context"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// call is one unary request on its way through, from gRPC or from the gateway.
type call struct {
	path   string
	method method
	caller *caller
	md     metadata.MD // for etcd
	etcd   grpc.ClientConnInterface
	intake *intake
	form   int64  // in which the client takes replies
	claim  *claim // for the reply, unless this begins a stream

	op    enforce.Op    // if the request is for keys
	seats *enforce.Call // of the same, once it is about to be sent
	bulk  bool          // it is expected to move many bytes
	lists bool          // its reply may hold more than one value, and so be of any size

	withheld [2]bool // its Then and its Else were refused, and replaced
	sent     bool    // to etcd, perhaps

	request, reply  message
	header, trailer metadata.MD // from etcd
}

func (c *call) free() {
	c.request.free()
	c.reply.free()
	c.claim.release()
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
	if err := s.origins.begin(from.conn); err != nil {
		return err
	}
	defer s.origins.end(from.conn)
	if grpc.ServerTransportStreamFromContext(ctx).(transportStream).RecvCompress() != "" {
		// gRPC would queue a compressed copy, which the budget cannot follow.
		_ = grpc.SetSendCompressor(ctx, encoding.Identity) // fails only if the client has gone
	}
	c := &call{path: path, method: m, caller: from, md: md, form: asGRPC}
	if m.kind == stream {
		return s.relay(down, c)
	}

	requests := s.newReceiver(ctx, from)
	defer requests.close()
	c.intake, c.claim = &requests.intake, &claim{reader: &from.reader}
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
	claim := c.claim
	c.claim = nil
	return deliver(ctx, down, &c.reply, claim)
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
	c.lists = c.method.kind == listing
	if err := c.forward(ctx); err != nil {
		return forClient(ctx, err)
	}
	switch c.method.kind {
	case compaction:
		s.noteCompaction(c)
	case login:
		s.logins.note(c)
	case leaseGrant:
		s.enforcer.Activity().Granted(time.Now(), s.clientOf(c))
	case members:
		return s.advertiseIn(c)
	default:
	}
	return nil
}

// outgoing gives ctx the caller's metadata, and with it the caller's token.
func (c *call) outgoing(ctx context.Context) context.Context {
	if len(c.md) == 0 {
		return ctx
	}
	return metadata.NewOutgoingContext(ctx, c.md)
}
