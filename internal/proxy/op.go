package proxy

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/proxy/wire"
)

// serveOp serves a request for keys, and counts it in their groups' load.
func (s *Server) serveOp(ctx context.Context, c *call) (err error) {
	began := time.Now()
	encoded := c.request.data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer encoded.Free()
	if c.method.kind == txn {
		if err := c.intake.expand(wire.TxnOps(encoded.ReadOnlyData(), s.limits.MaxTxnDepth)); err != nil {
			return err
		}
	}
	// A read or a delete is only ever delayed, so etcd may be the judge of its form.
	if c.op, err = s.parse(c.method.kind, encoded.ReadOnlyData()); err != nil && c.method.kind.writes() {
		return status.Errorf(codes.InvalidArgument, "quotaproxy: request not forwarded: %v", err)
	}
	c.lists = c.op.Lists() || err != nil
	c.op.Size = int64(encoded.Len())
	defer func() {
		if c.seats == nil {
			c.seats = s.enforcer.NewCall(&c.op)
		}
		replied := c.reply.data.Len()
		c.seats.Rise(replied > 0 && replied < bulkBytes)
		c.seats.Count(c.sent, replied, time.Since(began))
		c.countWaste(err)
	}()
	if puts := c.op.Puts(); puts[0] || puts[1] {
		c.op.From = s.clientOf(c)
		return s.serveWrite(ctx, &write{call: c, enforcer: s.enforcer, thenPuts: puts[0], elsePuts: puts[1]})
	}
	if err := s.awaitTurn(ctx, c); err != nil {
		return err
	}
	switch err := c.forward(ctx); {
	case err == nil:
		if c.method.kind != read {
			outcome := c.outcome()
			s.enforcer.Ran(&c.op, outcome.Succeeded, outcome.Revision)
		}
		return nil
	case c.method.kind.writes():
		return forWriter(ctx, err)
	default:
		return forClient(ctx, err)
	}
}

// outcome reads etcd's reply to a write or a delete.
func (c *call) outcome() wire.Outcome {
	head := c.reply.prefix(wire.ReplyPrefix)
	if c.method.kind == txn {
		return wire.TxnReply(head)
	}
	return wire.Reply(head)
}

func (s *Server) parse(k kind, msg []byte) (enforce.Op, error) {
	switch k {
	case read:
		return wire.Range(msg)
	case deletion:
		return wire.Delete(msg)
	case put:
		return wire.Put(msg)
	case lock:
		return wire.Lock(msg)
	case campaign:
		return wire.Campaign(msg)
	case proclaim:
		return wire.Proclaim(msg)
	default:
		return wire.Txn(msg, s.limits.MaxTxnDepth)
	}
}
