package proxy

import (
	"cmp"
	"context"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
	"github.com/quotaproxy/quotaproxy/internal/proxy/wire"
)

// write is a call that can put keys.
type write struct {
	*call
	wire.Request
	enforcer *enforce.Enforcer
	ticket   *enforce.Ticket
}

// serveWrite admits a write, forwards what may run, and settles the ticket.
func (s *Server) serveWrite(ctx context.Context, c *call) (err error) {
	encoded := c.request.data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer encoded.Free()
	w := &write{call: c, enforcer: s.enforcer}
	if w.Request, err = s.parse(c.method.kind, encoded.ReadOnlyData()); err != nil {
		return status.Errorf(codes.InvalidArgument, "quotaproxy: request not forwarded: %v", err)
	}
	if w.Compares == 0 {
		w.Else, w.ElsePuts = nil, false // it cannot run
	}
	seats := s.enforcer.NewCall(w.accesses(encoded.ReadOnlyData()))
	defer s.rise(c, seats)
	if !w.ThenPuts && !w.ElsePuts {
		if err := s.sit(ctx, c, seats); err != nil {
			return err
		}
		if err := c.forward(ctx); err != nil {
			return forWriter(ctx, err)
		}
		return nil
	}

	if err := s.rights.checkToken(ctx, w); err != nil {
		return err
	}
	authorize := func(ctx context.Context) error { return s.rights.check(ctx, w) }
	if err := s.admitting(ctx, func(ctx context.Context) (err error) {
		w.ticket, err = s.enforcer.Admit(ctx, &w.Write, authorize)
		return err
	}); err != nil {
		return err
	}
	defer w.ticket.Unknown() // unless settled below; covers a panic too

	if w.ticket.Then != nil || w.ticket.Else != nil {
		if err := w.withholdRefused(ctx); err != nil {
			w.ticket.NotWritten()
			return err
		}
	}
	// Seats come last, so that a write which waits for anything else holds none.
	if !w.Blocking {
		err = s.sit(ctx, c, seats)
	}
	if err := cmp.Or(err, endedBy(ctx)); err != nil {
		w.ticket.NotWritten()
		return err
	}
	if w.Blocking {
		return s.forwardBlocking(ctx, w)
	}

	// A write usually commits even if its client gives up, and only the reply says
	// when its hold can end. So, once sent, the request outlives the client.
	detached := upstream.Detach(ctx, etcdTimeout, errEtcdSilent)
	defer detached.Release()
	if err := c.forward(detached); err != nil {
		w.fail(w.ruledOutBy(err), err)
		return forWriter(ctx, cmp.Or(context.Cause(detached), err))
	}
	return w.settle()
}

func (s *Server) parse(k kind, msg []byte) (wire.Request, error) {
	switch k {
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

func (w *write) accesses(msg []byte) []enforce.Access {
	switch {
	case w.method.kind == txn:
		return wire.TxnAccesses(msg)
	case w.method.kind == put:
		return []enforce.Access{wire.PutAccess(msg)}
	case w.ThenPuts:
		return []enforce.Access{{Key: w.Then[0].Key, Writes: true, Sent: int64(len(msg))}}
	}
	return nil
}

// refuse answers the client with a verdict.
func (w *write) refuse(verdict error) error {
	w.enforcer.Delivered(verdict)
	return admissionStatus(verdict)
}

// ruledOutBy reports whether nothing was put, given that forwarding failed with err.
func (w *write) ruledOutBy(err error) bool {
	sentPut := w.ThenPuts && w.ticket.Then == nil || w.ElsePuts && w.ticket.Else == nil
	return !sentPut || upstream.NeverSent(err) || provesNotWritten(err, w.Blocking)
}

// fail tells the ticket what is known after forwarding failed with err.
func (w *write) fail(notWritten bool, err error) {
	switch {
	case notWritten:
		w.ticket.NotWritten()
	case provesEnded(err):
		w.ticket.Ended()
	default:
		w.ticket.Unknown()
	}
}

// settle ends the hold by etcd's reply, and returns the refusal if etcd
// chose a branch that was withheld.
func (w *write) settle() error {
	head := w.reply.prefix(wire.ReplyPrefix)
	var outcome wire.Outcome
	if w.method.kind == txn {
		outcome = wire.TxnReply(head)
	} else {
		outcome = wire.Reply(head)
	}
	refusal, puts := w.ticket.Else, w.ElsePuts
	if outcome.Succeeded {
		refusal, puts = w.ticket.Then, w.ThenPuts
	}
	switch {
	case outcome.Revision == 0:
		w.ticket.Unknown()
	case refusal != nil || !puts:
		w.ticket.NotWritten()
	default:
		w.ticket.Committed(outcome.Revision)
	}
	if refusal != nil {
		return w.refuse(refusal)
	}
	return nil
}

// forwardBlocking forwards a Lock or Campaign. It may wait for hours, and its
// client leaves the queue by cancelling, so it ends with the client.
func (s *Server) forwardBlocking(client context.Context, w *write) error {
	w.intake.release() // or a queue for one lock could take every place
	ctx, cancel := s.untilDrain(client)
	defer cancel(nil)
	if err := w.forward(ctx); err != nil {
		notWritten := w.ruledOutBy(err)
		// A Campaign puts its key, and only then needs the right to read its rivals'.
		mayBeLate := w.method.kind == campaign && status.Convert(err).Message() == rpctypes.ErrPermissionDenied.Error()
		if mayBeLate || !notWritten && endedBy(client) != nil {
			notWritten = s.denied(w)
		}
		w.fail(notWritten, err)
		return forWriter(ctx, err)
	}
	if w.method.kind == campaign {
		// When a candidate changes its value, the reply's revision is from before
		// that write. The hold ends once the watch shows the key.
		w.ticket.Unknown()
		return nil
	}
	return w.settle()
}

// denied reports whether etcd would not let the caller make the write. Without
// this, anyone could tie up a group's room by campaigning and hanging up.
func (s *Server) denied(w *write) bool {
	return denials[status.Convert(s.rights.check(s.draining, w)).Message()]
}
