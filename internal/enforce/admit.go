package enforce

import (
	"context"
	"time"
)

// MaxWait is how long growth waits for other writes before it gives up.
const MaxWait = 5 * time.Second

// admission is one write's way through Admit.
type admission struct {
	hearing
	authorize func(context.Context) error // nil once called
	deadline  time.Time                   // zero until the write first waits
	inquiry   inquiry
}

// Admit judges w. It returns at once unless w is near a limit or the ledger is
// stale. The error is ctx's, Authorize's, ErrReservedKey or ErrTooManyOps.
func (e *Enforcer) Admit(ctx context.Context, w *Write) (Verdict, error) {
	t, err := e.newTicket(w)
	if err != nil || t == nil {
		return Verdict{}, err
	}
	ad := admission{hearing: hearing{e: e, t: t}, authorize: w.Authorize}

	e.mu.Lock()
	defer e.mu.Unlock()
	for p := range t.puts {
		e.pin(p)
	}
	defer func() {
		if t.phase == arriving {
			e.release(t)
		}
	}()
	for {
		verdict, done, err := ad.attempt(ctx)
		if done || err != nil {
			return verdict, err
		}
		if err := ctx.Err(); err != nil {
			return Verdict{}, err
		}
	}
}

// newTicket returns nil for a write that puts nothing.
func (e *Enforcer) newTicket(w *Write) (*Ticket, error) {
	t := &Ticket{e: e, seq: e.arrived.Add(1), blocking: w.Blocking}
	pl := planner{seq: t.seq}
	if err := pl.plan(&t.branches[0], w.Then, w.Guards); err != nil {
		return nil, err
	}
	if err := pl.plan(&t.branches[1], w.Else, nil); err != nil {
		return nil, err
	}
	if len(t.branches[0].puts)+len(t.branches[1].puts) == 0 {
		return nil, nil
	}
	return t, nil
}

// attempt gives a verdict, or does one thing that brings a verdict nearer. It is
// called with the lock held, and lets go of it only to wait.
func (ad *admission) attempt(ctx context.Context) (v Verdict, done bool, err error) {
	e, t := ad.e, ad.t
	var asks [2]demands
	for i := range asks {
		asks[i].addSteps(&t.branches[i].steps)
	}
	if e.stale() {
		return ad.attemptStale(ctx, &asks)
	}

	ad.claim, ad.late = nil, !ad.deadline.IsZero() && !time.Now().Before(ad.deadline)
	// Half a revision may show a Txn's puts without its deletes.
	ad.caughtUp = ad.caughtUp && !e.midRevision
	var errs [2]error
	var unsurveyed int
	var next ruling
	for i := range asks {
		r := ad.branch(&t.branches[i], asks[i].list)
		if r.survey {
			unsurveyed = i
		}
		errs[i], r.err = r.err, nil
		next.merge(r)
	}
	if (next.pending() || errs != [2]error{}) && ad.authorize != nil {
		return Verdict{}, false, ad.checkCaller(ctx)
	}
	t.setClaim(ad.claim)
	switch {
	case next.catchUp:
		t.leaveQueues()
		ad.caughtUp = e.catchUpOnce(ctx)
	case next.survey:
		e.survey(&t.branches[unsurveyed], asks[unsurveyed].list)
	case next.behind != nil:
		t.leaveQueues()
		ad.sleep(ctx, next.behind.ended(), ad.waitDeadline())
	case next.room != nil:
		if t.wake == nil {
			t.wake = make(chan struct{}, 1)
		}
		next.room.enqueue(t)
		ad.sleep(ctx, t.wake, ad.waitDeadline())
	default:
		t.enforced = true
		return ad.conclude(errs, &asks), true, nil
	}
	return Verdict{}, false, nil
}

// conclude reserves room for the branches that have no error.
func (ad *admission) conclude(errs [2]error, asks *[2]demands) Verdict {
	e, t := ad.e, ad.t
	v := Verdict{Then: errs[0], Else: errs[1]}
	t.leaveQueues()
	for i := range t.branches {
		if errs[i] != nil {
			for _, p := range t.branches[i].puts {
				e.unpin(p)
			}
			t.branches[i] = plan{}
			continue
		}
		t.branches[i].survey = nil
		for _, d := range asks[i].list {
			if e.replicas > 1 || d.account.limits.Rate.Per > 0 {
				t.tallies = append(t.tallies, accountTally{d.account, d.tally})
			}
		}
	}
	if len(t.branches[0].puts)+len(t.branches[1].puts) > 0 {
		e.reserve(t)
		v.Ticket = t
	}
	return v
}

func (ad *admission) checkCaller(ctx context.Context) (err error) {
	authorize := ad.authorize
	ad.authorize = nil
	ad.e.unlocked(func() { err = authorize(ctx) })
	return err
}

// waitDeadline returns when to judge the write as late, or zero if it already is.
func (ad *admission) waitDeadline() time.Time {
	if ad.late {
		return time.Time{}
	}
	if ad.deadline.IsZero() {
		ad.deadline = time.Now().Add(MaxWait)
	}
	return ad.deadline
}

// sleep waits for the event, for until if that is not zero, or for an upheaval.
func (ad *admission) sleep(ctx context.Context, event <-chan struct{}, until time.Time) {
	var timeout <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		timeout = timer.C
	}
	upheaval := ad.e.upheaval
	ad.e.waiting++
	ad.e.unlocked(func() {
		select {
		case <-event:
		case <-upheaval:
		case <-timeout:
		case <-ctx.Done():
		}
	})
	ad.e.waiting--
}

// unlocked runs f without the lock, and takes it again even if f panics.
func (e *Enforcer) unlocked(f func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	f()
}
