package enforce

import (
	"context"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// Call is a request on its way to etcd and back.
type Call struct {
	judge.Call
	e       *Enforcer
	op      *Op
	entered bool
	waited  time.Duration
}

// NewCall sorts op into its groups. op must not change while the Call is in use.
func (e *Enforcer) NewCall(op *Op) *Call {
	buf := spareMatches.Get().(*keyspace.Matches)
	defer spareMatches.Put(buf)
	return &Call{Call: judge.NewCall(e.policy.Load().Rules, op, buf), e: e, op: op}
}

// Sit returns once the call has its seats. Unless the call is Authorized,
// authorize is called before it can be in anyone's way. Rise must follow, even
// after an error, which is ctx's or authorize's.
func (c *Call) Sit(ctx context.Context, authorize func(context.Context) error) error {
	var seated signal
	var groups []string
	enter := func(j *judge.Judge) {
		need := j.Enter(&c.Call)
		if c.entered = need != judge.Authorization; need == judge.Turn {
			seated, groups = make(signal, 1), c.groups()
			c.e.standing[&c.Call] = seated
		}
	}
	if c.e.with(enter); !c.entered {
		if err := authorize(ctx); err != nil {
			return err
		}
		c.Authorized = true
		c.e.with(enter)
	}
	if seated == nil {
		return nil
	}
	if !c.Replay { // which its watches count, each for itself
		defer c.e.loads.Wait(activity.Seat, groups)()
	}
	began := time.Now()
	nap.Until(ctx, seated, time.Time{})
	c.waited += time.Since(began)
	return ctx.Err()
}

// Rise gives back the seats that c still has, and counts its wait. brief says that
// etcd has just answered it, with little data. c may be nil.
func (c *Call) Rise(brief bool) {
	if c == nil || !c.entered {
		return
	}
	c.entered = false
	c.e.with(func(j *judge.Judge) {
		if delete(c.e.standing, &c.Call); brief {
			j.Answered(&c.Call)
		}
		j.Leave(&c.Call)
	})
	for i := range c.Visits {
		if v := &c.Visits[i]; v.Waited {
			c.e.loads.Add([]byte(v.Group), activity.Load{Waits: 1, Waited: c.waited})
			v.Waited = false
		}
	}
	c.waited = 0
}

// Propose returns once the call may go through raft, which is at once unless it is
// large and its group wastes its write rate. Its errors are those of Sit.
func (c *Call) Propose(ctx context.Context, authorize func(context.Context) error) error {
	for need := judge.Turn; need != judge.Nothing && c.Large(); {
		var wait time.Duration
		c.e.with(func(j *judge.Judge) { need, wait = j.Propose(&c.Call) })
		switch need {
		case judge.Authorization:
			if err := authorize(ctx); err != nil {
				return err
			}
			c.Authorized = true
		case judge.Turn:
			done := c.e.loads.Wait(activity.WriteRate, c.groups())
			nap.For(ctx, wait)
			done()
			if c.waited += wait; ctx.Err() != nil {
				return ctx.Err()
			}
		default:
		}
	}
	return nil
}

// Wasted reports how much of the request went through raft and was not stored. It is
// left out if that is not known. c may be nil.
func (c *Call) Wasted(bytes int64) {
	if c != nil && (bytes > 0 || c.Large()) {
		c.e.with(func(j *judge.Judge) { j.Wasted(&c.Call, bytes) })
	}
}
