package proxy

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// sit returns once c has its seats, or else the status for the client. It also
// chooses c's connection. c.seats.Rise must follow.
func (s *Server) sit(ctx context.Context, c *call) error {
	c.bulk = s.bulk.takes(s.enforcer, &c.op)
	if c.seats = s.enforcer.NewCall(&c.op); c.seats == nil {
		return nil
	}
	c.seats.Authorized = s.rights.authIsOff(c)
	return s.admitting(ctx, func(ctx context.Context) error {
		return c.seats.Sit(ctx, func(ctx context.Context) error { return s.rights.checkVisits(ctx, c) })
	})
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
func (r *rights) checkVisits(ctx context.Context, c *call) error {
	if on, err := r.authIsOn(ctx, c); err != nil || !on {
		return err
	}
	caller, err := grantFor(c, &pb.TxnRequest{})
	if err != nil {
		return err
	}
	for _, v := range c.seats.Visits {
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
