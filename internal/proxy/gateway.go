package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	etcdgw "go.etcd.io/etcd/api/v3/etcdserverpb/gw"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	electiongw "go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb/gw"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	lockgw "go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb/gw"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// gatewayMark is metadata that makes etcd ignore the connection's certificate,
// because its own gateway connects with the server's. Ours uses the caller's.
const gatewayMark = "grpcgateway-accept"

// newGateway returns etcd's generated JSON gateway, calling into s.
func (s *Server) newGateway() (http.Handler, error) {
	marshaler := &runtime.HTTPBodyMarshaler{Marshaler: &runtime.JSONPb{
		MarshalOptions:   protojson.MarshalOptions{UseProtoNames: true},
		UnmarshalOptions: protojson.UnmarshalOptions{DiscardUnknown: true},
	}}
	current, err := s.newMux(runtime.WithMarshalerOption(runtime.MIMEWildcard, ownErrorMarshaler{marshaler}))
	if err != nil {
		return nil, err
	}
	old, err := s.newMux(oldErrors(marshaler)...)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v3/kv/txn") {
			r.Body = &txnBody{ReadCloser: r.Body, intake: intakeOf(r.Context())}
		}
		if s.etcdIsOld(r.Context()) {
			old.ServeHTTP(w, r)
		} else {
			current.ServeHTTP(w, r)
		}
	}), err
}

// maxTxnObjects is enough for the largest Txn: an operation is two JSON objects.
const maxTxnObjects = 2*enforce.MaxOps + 1

// objectBytes is about what one takes when it is decoded.
const objectBytes = 100

// txnBody stops a Txn before it is decoded, since "{}," then takes twenty times
// its size. Keys and values are base64, which has no braces.
type txnBody struct {
	io.ReadCloser
	intake  *intake
	objects int
}

func (b *txnBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	more := bytes.Count(p[:n], []byte("{"))
	if b.objects += more; b.objects > maxTxnObjects {
		return 0, fmt.Errorf("quotaproxy: request not forwarded: the Txn has more than %d JSON objects", maxTxnObjects)
	}
	if stopped := b.intake.grow(more * objectBytes); stopped != nil {
		return 0, stopped
	}
	return n, err
}

func (s *Server) newMux(options ...runtime.ServeMuxOption) (http.Handler, error) {
	mux := runtime.NewServeMux(options...)
	ctx, conn := context.Background(), gatewayConn{s}
	return mux, errors.Join(
		etcdgw.RegisterKVHandlerClient(ctx, mux, pb.NewKVClient(conn)),
		etcdgw.RegisterWatchHandlerClient(ctx, mux, pb.NewWatchClient(conn)),
		etcdgw.RegisterLeaseHandlerClient(ctx, mux, pb.NewLeaseClient(conn)),
		etcdgw.RegisterClusterHandlerClient(ctx, mux, pb.NewClusterClient(conn)),
		etcdgw.RegisterMaintenanceHandlerClient(ctx, mux, pb.NewMaintenanceClient(conn)),
		etcdgw.RegisterAuthHandlerClient(ctx, mux, pb.NewAuthClient(conn)),
		lockgw.RegisterLockHandlerClient(ctx, mux, v3lockpb.NewLockClient(conn)),
		electiongw.RegisterElectionHandlerClient(ctx, mux, v3electionpb.NewElectionClient(conn)),
	)
}

// gatewayConn takes the gateway's requests down the same path as gRPC's.
type gatewayConn struct{ server *Server }

func gatewayMetadata(ctx context.Context) metadata.MD {
	md, _ := metadata.FromOutgoingContext(ctx)
	delete(md, gatewayMark)
	dropHopHeaders(md)
	return md
}

func (g gatewayConn) Invoke(ctx context.Context, path string, request, reply any, options ...grpc.CallOption) (err error) {
	s := g.server
	c := &call{path: path, method: s.methods[path], caller: callerOf(ctx), md: gatewayMetadata(ctx), intake: intakeOf(ctx), form: asJSON}
	c.claim = &claim{reader: &c.caller.reader}
	c.intake.arrived()
	defer c.intake.release()
	defer s.finish(c.method, time.Now(), &err)
	defer c.free()
	if err := c.request.encode(request.(proto.Message)); err != nil {
		return status.Errorf(codes.InvalidArgument, "quotaproxy: request not forwarded: %v", err)
	}
	if size := c.request.data.Len(); size > int(s.limits.MaxRequestBytes) {
		return status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", size, s.limits.MaxRequestBytes)
	}
	err = s.serveCall(metadata.NewOutgoingContext(ctx, c.md), c)
	for _, option := range options {
		switch option := option.(type) {
		case grpc.HeaderCallOption:
			*option.HeaderAddr = c.header
		case grpc.TrailerCallOption:
			*option.TrailerAddr = c.trailer
		}
	}
	if err != nil {
		return err
	}
	outboxOf(ctx).put(c.claim, c.reply.data.Len())
	c.claim = nil
	return c.reply.decode(reply.(proto.Message))
}

func (g gatewayConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, path string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	s := g.server
	c := &call{path: path, method: s.methods[path], caller: callerOf(ctx), md: gatewayMetadata(ctx), form: asJSON}
	up, err := s.openStream(ctx, c)
	if err != nil {
		s.metrics.count(c.method, err)
		return nil, err
	}
	var once sync.Once
	end := func(err error) { once.Do(func() { s.metrics.count(c.method, err) }) }
	// The gateway cancels every request's context when it is done with it.
	context.AfterFunc(up.ctx, func() {
		end(endedBy(up.ctx))
		up.cancel(nil)
	})
	return &gatewayStream{relayed: up, end: end}, nil
}

// gatewayStream is a relayed stream whose messages are decoded.
type gatewayStream struct {
	*relayed
	end func(error)
}

func (g *gatewayStream) SendMsg(request any) error {
	defer intakeOf(g.ctx).release()
	var encoded message
	if err := encoded.encode(request.(proto.Message)); err != nil {
		return status.Errorf(codes.InvalidArgument, "quotaproxy: request not forwarded: %v", err)
	}
	err := g.relayed.SendMsg(&encoded)
	if err != nil && !errors.Is(err, io.EOF) {
		g.cancel(err) // the gateway would only log it
	}
	return err
}

func (g *gatewayStream) RecvMsg(reply any) error {
	out := outboxOf(g.ctx)
	out.written()
	var encoded message
	defer encoded.free()
	claim, err := g.receive(&encoded)
	switch {
	case err == nil:
		out.put(claim, encoded.data.Len())
		return encoded.decode(reply.(proto.Message))
	case errors.Is(err, io.EOF):
		g.end(nil)
	default:
		g.end(err)
	}
	return err
}
