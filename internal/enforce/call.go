package enforce

import (
	"context"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// Call is a request that may have to take seats.
type Call struct {
	judge.Call
	e       *Enforcer
	entered bool
	waited  time.Duration
}

// NewCall returns nil if op needs no seat. Otherwise op must not change until Rise.
func (e *Enforcer) NewCall(op *Op) *Call {
	policy := e.callPolicy.Load()
	if !policy.hasSeats {
		return nil
	}
	buf := spareMatches.Get().(*keyspace.Matches)
	defer spareMatches.Put(buf)
	if c := judge.NewCall(policy.rules, op, buf); len(c.Visits) > 0 {
		return &Call{Call: c, e: e}
	}
	return nil
}

// Sit returns once the call has its seats. Unless the call is Authorized,
// authorize is called before it takes one in a hard group. Rise must follow, even
// after an error, which is ctx's or authorize's.
func (c *Call) Sit(ctx context.Context, authorize func(context.Context) error) error {
	var seated signal
	enter := func(j *judge.Judge) {
		need := j.Enter(&c.Call)
		if c.entered = need != judge.Authorization; need == judge.Turn {
			seated = make(signal, 1)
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
	began := time.Now()
	nap.Until(ctx, seated, time.Time{})
	c.waited = time.Since(began)
	return ctx.Err()
}

// Rise gives back the seats that c still has, and counts its wait. c may be nil.
func (c *Call) Rise() {
	if c == nil || !c.entered {
		return
	}
	c.entered = false
	c.e.with(func(j *judge.Judge) {
		delete(c.e.standing, &c.Call)
		j.Leave(&c.Call)
	})
	for _, v := range c.Visits {
		if v.Waited {
			c.e.loads.Add([]byte(v.Group), activity.Load{Waits: 1, Waited: c.waited})
		}
	}
}
