package proxy

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// bulkBytes is the size from which a call goes to etcd as upstream.Bulk.
const bulkBytes = 64 << 10

// awaitTurn returns once c has its seats and room for the reply that the ledger
// foresees, or else the status for the client. It also chooses c's connection.
// c.seats.Rise must follow.
func (s *Server) awaitTurn(ctx context.Context, c *call) error {
	c.op.Size = int64(c.request.data.Len()) // less, if a branch was withheld
	moved, replied := s.enforcer.Foresee(&c.op, s.budget.limit)
	c.bulk = moved >= bulkBytes
	authorize := s.prepareSeats(c)
	return s.admitting(ctx, func(ctx context.Context) error {
		if err := c.seats.Propose(ctx, authorize); err != nil {
			return err
		}
		// Seats come first, or a tenant's backlog would use up the share of a
		// connection that carries its neighbours' calls too.
		if err := c.seats.Sit(ctx, authorize); err != nil || c.claim.try(cost(replied, c.form)) {
			return err
		}
		// But a client that does not read must not keep its group's seats.
		c.seats.Rise(false)
		if err := c.seats.AwaitMemory(func() error { return c.claim.take(ctx, cost(replied, c.form)) }); err != nil {
			return err
		}
		return c.seats.Sit(ctx, authorize)
	})
}

// prepareSeats sets c.seats, and returns the check of the caller's right to them.
func (s *Server) prepareSeats(c *call) (authorize func(context.Context) error) {
	c.seats = s.enforcer.NewCall(&c.op)
	c.seats.Authorized = s.rights.authIsOff(c)
	return func(ctx context.Context) error { return s.rights.checkVisits(ctx, c, c.seats.Visits) }
}

// authIsOff reports whether auth was off a short while ago. For seats that is
// enough, and asking each second would show in every tenant's latency.
func (r *rights) authIsOff(c *call) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.authOn && !c.hasToken() && time.Since(r.authUntil) < authOnTTL
}

// checkVisits returns nil if the caller has some right in each of a call's groups.
// Without that, anyone could keep a group's seats busy with calls that etcd denies.
func (r *rights) checkVisits(ctx context.Context, c *call, visits []enforce.Visit) error {
	if on, err := r.authIsOn(ctx, c); err != nil || !on {
		return err
	}
	caller, err := grantFor(c, &pb.TxnRequest{})
	if err != nil {
		return err
	}
	for _, v := range visits {
		g := grant(sha256.Sum256(append(caller[:], v.Group...)))
		if r.granted(g) {
			continue
		}
		a := slices.Concat(v.Ops[:]...)[0]
		op := rangeOp(&pb.RangeRequest{Key: a.Key, RangeEnd: a.End, Serializable: true})
		if a.Kind != enforce.Range {
			op = &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: a.Key, RangeEnd: a.End}}}
		}
		if err := c.probe(ctx, []*pb.RequestOp{op}); err != nil {
			return err
		}
		r.remember(g, grantTTL)
	}
	return nil
}
