package enforce

import (
	"context"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// Admit judges a write, and returns at once unless it is near a limit or the ledger
// is stale. authorize, if not nil, is called once before it waits or is refused.
// The error is ctx's, authorize's, ErrReservedKey or ErrTooManyOps.
func (e *Enforcer) Admit(ctx context.Context, op *Op, authorize func(context.Context) error) (*Ticket, error) {
	inner, err := judge.NewTicket(op)
	if err != nil {
		return nil, err
	}
	t := &Ticket{Ticket: inner, e: e, ended: inner.Empty()}
	if t.ended {
		return t, nil
	}
	t.Authorized = authorize == nil
	err = e.await(ctx, inner, op, authorize)
	for _, group := range t.Paced {
		e.activity.Paced(group)
	}
	if err != nil {
		return nil, err
	}
	if t.Unchecked {
		e.activity.Unchecked(t.Then == nil && t.Else == nil)
	}
	return t, nil
}

// AdmitLease returns once a lease may be granted on the numbered connection,
// which is at once unless etcd is tight or filling fast. The error is ctx's.
func (e *Enforcer) AdmitLease(ctx context.Context, connection uint64) error {
	t := judge.NewLeaseTicket(connection)
	err := e.await(ctx, t, nil, nil)
	if t.Paced != nil {
		e.activity.PacedLease()
	}
	return err
}

// await meets t's needs until it has its verdict. op is nil for a lease.
func (e *Enforcer) await(ctx context.Context, t *judge.Ticket, op *Op, authorize func(context.Context) error) error {
	var need judge.Need
	var event <-chan struct{}
	var obstacle activity.Obstacle
	decide := func(*judge.Judge) {
		need, event = e.decide(t)
		obstacle = e.obstacle(t, need)
	}
	e.with(func(j *judge.Judge) {
		j.Submit(t)
		decide(j)
	})
	defer func() {
		if need != judge.Nothing { // on a panic too
			e.with(func(j *judge.Judge) {
				delete(e.sleepers, t)
				j.Release(t)
			})
		}
	}()
	var groups []string
	for need != judge.Nothing {
		switch need {
		case judge.Authorization:
			if err := authorize(ctx); err != nil {
				return err
			}
			t.Authorized = true
		case judge.Locate:
			t.Locate()
		case judge.Sizes:
			e.lookUp(ctx, t)
		default:
			if groups == nil && op != nil {
				groups = e.NewCall(op).groups()
			}
			done := e.loads.Wait(obstacle, groups)
			nap.Until(ctx, event, t.Until)
			done()
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		e.with(decide)
	}
	return nil
}

// decide returns what t needs, and the event to wait for if it must wait.
func (e *Enforcer) decide(t *judge.Ticket) (judge.Need, <-chan struct{}) {
	delete(e.sleepers, t)
	e.judge.SetMoving(e.judge.Stale() && e.moving != nil && e.moving())
	switch need := e.judge.Decide(t); need {
	case judge.Turn:
		e.sleepers[t] = make(signal, 1)
		return need, e.sleepers[t]
	case judge.CatchUp:
		return need, e.nextProgress()
	default:
		return need, nil
	}
}

func (e *Enforcer) lookUp(ctx context.Context, t *judge.Ticket) {
	var source Source
	if e.with(func(*judge.Judge) { source = e.source }); source == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, judge.StaleWait)
	defer cancel()
	t.LookUp(func(start, end []byte, visit func([]byte, accounting.Entry) bool) error {
		return source.Walk(ctx, start, end, visit)
	})
}

// Preview returns the groups of key, and the refusal that a put of size bytes,
// key included, would surely get. It holds and counts nothing. When the ledger
// is stale, or cannot catch up within ctx, there is no refusal.
func (e *Enforcer) Preview(ctx context.Context, key []byte, size int64, value keyspace.Value) (groups []GroupReport, refusal *Refusal) {
	preview := func(j *judge.Judge) {
		if groups, refusal = e.groupsOf(key), nil; !j.Stale() && !j.MidRevision() {
			refusal = j.Preview(key, size, value)
		}
	}
	if e.with(preview); refusal == nil || !e.catchUp(ctx, false) {
		return groups, nil
	}
	e.with(preview)
	return groups, refusal
}
