package proxy

import (
	"context"
	"errors"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

var bothWays = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}

// untilDrain returns a context that also ends when Shutdown begins.
func (s *Server) untilDrain(parent context.Context) (context.Context, context.CancelCauseFunc) {
	return until(s.draining, parent)
}

// until returns a context that also ends, with errDraining, when a stage of Shutdown does.
func until(stage, parent context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	stop := context.AfterFunc(stage, func() { cancel(errDraining) })
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

// relay joins a client's stream to one of its own to etcd. It holds one message
// in each direction: when the client stops reading, flow control stops etcd's
// side of this stream and of no other.
func (s *Server) relay(down grpc.ServerStream, path string, from *caller, md metadata.MD) error {
	etcd, err := s.upstream.For(from.cert)
	if err != nil {
		return err
	}
	s.metrics.streams.Inc()
	defer s.metrics.streams.Dec()
	ctx, cancel := s.untilDrain(metadata.NewOutgoingContext(down.Context(), md))
	defer cancel(nil)
	up, err := etcd.NewStream(ctx, bothWays, path, raw, anySize)
	if err != nil {
		return forClient(ctx, err)
	}
	if path == pb.KV_RangeStream_FullMethodName {
		up = &rangeStream{ClientStream: up, server: s, ctx: ctx, call: &call{path: path, method: s.methods[path], caller: from, md: md, etcd: etcd}}
	}
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				cancel(s.panicked("stream", cause))
			}
		}()
		if err := relayRequests(s.newReceiver(down.Context(), from), up); err != nil {
			cancel(err)
		}
	}()

	// No header means that the stream has ended, and RecvMsg says how.
	if header, _ := up.Header(); header != nil {
		dropHopHeaders(header)
		if err := down.SendHeader(header); err != nil {
			return err
		}
	}
	var reply message
	for {
		if err := up.RecvMsg(&reply); err != nil {
			trailer := up.Trailer()
			dropHopHeaders(trailer)
			down.SetTrailer(trailer)
			if errors.Is(err, io.EOF) {
				return nil
			}
			return forClient(ctx, err)
		}
		err := down.SendMsg(&reply)
		reply.free()
		if err != nil {
			return err
		}
	}
}

// relayRequests returns an error if the stream must be cancelled.
func relayRequests(down *receiver, up grpc.ClientStream) error {
	defer down.close()
	var request message
	defer request.free()
	for {
		if err := down.next(&request); errors.Is(err, io.EOF) {
			return up.CloseSend()
		} else if err != nil {
			return err
		}
		err := up.SendMsg(&request)
		request.free()
		down.release()
		if errors.Is(err, io.EOF) {
			return nil // etcd has ended the stream; its status is on the way
		} else if err != nil {
			return err
		}
	}
}
