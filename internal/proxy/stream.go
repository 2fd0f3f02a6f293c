package proxy

import (
	"context"
	"errors"
	"io"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

var bothWays = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}

var errUnreadSnapshot = status.Errorf(codes.Unavailable,
	"quotaproxy: the snapshot was not read for %s, and etcd cannot reuse its free pages while one is open", patience)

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

// relayed is the stream to etcd that stands for one of a client's, from gRPC or from
// the gateway. Its messages are raw. When the client stops reading, flow control
// stops etcd's side of this stream and of no other.
type relayed struct {
	grpc.ClientStream
	call   *call
	ctx    context.Context
	cancel context.CancelCauseFunc // must be called in the end

	etcd  grpc.ClientStream // beneath what the method adds
	gated bool
	next  *claim // of the reply that is being read
}

// openStream opens the stream that c describes. Its error is a status.
func (s *Server) openStream(client context.Context, c *call) (_ *relayed, err error) {
	if c.etcd, err = s.upstream.For(c.caller.cert); err != nil {
		return nil, err
	}
	r := &relayed{call: c}
	r.ctx, r.cancel = s.untilDrain(metadata.NewOutgoingContext(client, c.md))
	if r.etcd, err = c.etcd.NewStream(r.ctx, bothWays, c.path, raw, anySize); err != nil {
		defer r.cancel(nil)
		return nil, forClient(r.ctx, err)
	}
	s.metrics.streams.Inc()
	c.caller.reader.streams.Add(1)
	context.AfterFunc(r.ctx, func() {
		s.metrics.streams.Dec()
		c.caller.reader.streams.Add(-1)
	})
	switch r.ClientStream = r.etcd; c.path {
	case pb.KV_RangeStream_FullMethodName:
		r.ClientStream = &rangeStream{ClientStream: r.etcd, server: s, ctx: r.ctx, call: c}
	case pb.Watch_Watch_FullMethodName:
		r.ClientStream = s.newWatchStream(r.ctx, r.etcd, c)
	case pb.Maintenance_Snapshot_FullMethodName:
		r.ClientStream = &snapshot{ClientStream: r.etcd, end: func() { r.cancel(errUnreadSnapshot) }}
	}
	return r, nil
}

// receive returns the next reply's claim, which the caller must release or pass on.
// Its error is a status, or io.EOF after the last reply.
func (r *relayed) receive(reply *message) (*claim, error) {
	if !r.gated {
		// No header means that the stream has ended, and RecvMsg says how.
		if header, _ := r.Header(); header != nil {
			r.gated = true
			gateReplies(r.etcd, r.awaitRoom)
		}
	}
	r.next = &claim{reader: &r.call.caller.reader}
	err := r.RecvMsg(reply)
	if err == nil {
		return r.next, nil
	}
	if r.next.release(); errors.Is(err, io.EOF) {
		return nil, err
	}
	return nil, forClient(r.ctx, err)
}

func (r *relayed) awaitRoom(size int) error {
	needed := cost(int64(size), r.call.form)
	if list, ok := r.ClientStream.(*rangeStream); ok && !r.next.try(needed) {
		list.rise() // a client that does not read must not keep its group's seats
	}
	return r.next.take(r.ctx, needed)
}

// snapshot is a Snapshot from etcd, which ends if its client stops reading.
type snapshot struct {
	grpc.ClientStream
	end    func()
	unread *time.Timer // runs while a reply waits for the client
}

func (s *snapshot) RecvMsg(reply any) error {
	if s.unread != nil {
		s.unread.Stop()
	}
	err := s.ClientStream.RecvMsg(reply)
	if err == nil {
		s.unread = time.AfterFunc(patience, s.end)
	}
	return err
}

// relay joins a gRPC client's stream to one of its own to etcd.
func (s *Server) relay(down grpc.ServerStream, c *call) error {
	up, err := s.openStream(down.Context(), c)
	if err != nil {
		return err
	}
	defer up.cancel(nil)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				up.cancel(s.panicked("stream", cause))
			}
		}()
		if err := relayRequests(s.newReceiver(down.Context(), c.caller), up); err != nil {
			up.cancel(err)
		}
	}()

	if header, _ := up.Header(); header != nil {
		dropHopHeaders(header)
		if err := down.SendHeader(header); err != nil {
			return err
		}
	}
	var reply message
	for {
		claim, err := up.receive(&reply)
		if err != nil {
			trailer := up.Trailer()
			dropHopHeaders(trailer)
			down.SetTrailer(trailer)
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err := deliver(down.Context(), down, &reply, claim); err != nil {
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
		down.arrived() // it may have to wait for its turn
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
