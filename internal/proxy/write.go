package proxy

import (
	"cmp"
	"context"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// write is a call that can put keys.
type write struct {
	*call
	thenPuts, elsePuts bool
	enforcer           *enforce.Enforcer
	ticket             *enforce.Ticket
}

// serveWrite admits a write, forwards what may run, and settles the ticket.
func (s *Server) serveWrite(ctx context.Context, w *write) (err error) {
	if err := s.rights.checkToken(ctx, w); err != nil {
		return err
	}
	authorize := func(ctx context.Context) error { return s.rights.check(ctx, w) }
	if err := s.admitting(ctx, func(ctx context.Context) (err error) {
		w.ticket, err = s.enforcer.Admit(ctx, &w.op, authorize)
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
		w.withheld = [2]bool{w.ticket.Then != nil, w.ticket.Else != nil}
	}
	// Seats come last, so that a write which waits for anything else holds none.
	if !w.op.Blocking {
		err = s.awaitTurn(ctx, w.call)
	}
	if err := cmp.Or(err, endedBy(ctx)); err != nil {
		w.ticket.NotWritten()
		return err
	}
	if w.op.Blocking {
		return s.forwardBlocking(ctx, w)
	}

	if err := w.forwardDetached(ctx); err != nil {
		w.fail(!w.sent || w.ruledOutBy(err), err)
		return forWriter(ctx, err)
	}
	return w.settle()
}

// refuse answers the client with a verdict.
func (w *write) refuse(verdict error) error {
	w.enforcer.Delivered(verdict)
	return admissionStatus(verdict)
}

// ruledOutBy reports whether nothing was put, given that forwarding failed with err.
func (w *write) ruledOutBy(err error) bool {
	sentPut := w.thenPuts && w.ticket.Then == nil || w.elsePuts && w.ticket.Else == nil
	return !sentPut || upstream.NeverSent(err) || provesNotWritten(err, w.op.Blocking)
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
	outcome := w.outcome()
	refusal, puts := w.ticket.Else, w.elsePuts
	if outcome.Succeeded {
		refusal, puts = w.ticket.Then, w.thenPuts
	}
	if refusal == nil {
		w.enforcer.Ran(&w.op, outcome.Succeeded, outcome.Revision)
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
		mayBeLate := w.method.kind == campaign && etcderr.Is(err, rpctypes.ErrPermissionDenied)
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
	return etcderr.Is(s.rights.check(s.draining, w), denials...)
}
