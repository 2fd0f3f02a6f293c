package enforce

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/pace"
)

const (
	sweepLoadsEvery = 5 * time.Second
	// A Call with more accesses than this is not used again, for the memory it has grown.
	usualAccesses = 8
)

// Access is one operation of a call, as far as it loads etcd.
type Access = judge.Access

// Call is a unary request on its way to etcd. It must be ended with End.
type Call struct {
	judge.Call
	e        *Enforcer
	accesses []Access
	matches  *keyspace.Matches
	reads    bool
	limited  bool // some group had seats when it arrived
	entered  bool
	waited   time.Duration
}

// callPolicy is what a call needs of the policy. It is read without the lock, so
// that where no group has seats, a read of one key seldom waits for the judge.
type callPolicy struct {
	rules   *keyspace.Rules
	limited bool
}

var spareCalls = sync.Pool{New: func() any { return &Call{matches: new(keyspace.Matches)} }}

// NewCall sorts a call's accesses into groups. They must not change until End.
func (e *Enforcer) NewCall(accesses []Access) *Call {
	policy, c := e.callPolicy.Load(), spareCalls.Get().(*Call)
	*c = Call{
		Call: c.Call, matches: c.matches, e: e, accesses: accesses, limited: policy.limited,
		reads: len(accesses) > 0 && !slices.ContainsFunc(accesses, func(a Access) bool { return a.Writes }),
	}
	c.Plan(policy.rules, accesses, c.matches)
	return c
}

// Moves reports whether the call is expected to move at least so many bytes. It
// leaves out a Txn's Else, and the replies for single keys unless told to look.
func (c *Call) Moves(atLeast int64, singleKeys bool) bool {
	var moved int64
	for i := 0; i < len(c.accesses) && moved < atLeast; i++ {
		if a := &c.accesses[i]; !a.Else {
			if moved += a.Sent; a.Returns && (singleKeys || len(a.End) > 0) {
				c.e.with(func(j *judge.Judge) { moved += j.Predict(a, atLeast) })
			}
		}
	}
	return moved >= atLeast
}

// Limited reports whether the call may have to take a seat.
func (c *Call) Limited() bool { return c.limited && len(c.Visits) > 0 }

// Sit returns once the call has its seats. Unless the call is Authorized,
// authorize is called before it takes one in a hard group. The error is ctx's or
// authorize's.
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
	sleep(ctx, seated, time.Time{})
	c.waited = time.Since(began)
	return ctx.Err()
}

// Rise gives back the call's seats before its end.
func (c *Call) Rise() {
	if c.entered {
		c.entered = false
		c.e.with(func(j *judge.Judge) {
			delete(c.e.standing, &c.Call)
			j.Leave(&c.Call)
		})
	}
}

// End gives back the call's seats, and counts it with the bytes of its reply.
// Neither the call nor its accesses may be used afterwards.
func (c *Call) End(replyBytes int) {
	c.Rise()
	load := activity.Load{Requests: 1, ReadBytes: uint64(replyBytes)}
	if len(c.Visits) == 0 && c.reads {
		c.e.loads.Add("", load)
	}
	for _, v := range c.Visits {
		if load.Waits, load.Waited = 0, 0; v.Waited {
			load.Waits, load.Waited = 1, c.waited
		}
		c.e.loads.Add(v.Group, load)
	}
	if len(c.accesses) <= usualAccesses {
		clear(c.accesses) // or c would keep the request in memory
		spareCalls.Put(c)
	}
}

func (e *Enforcer) sweepLoads(ctx context.Context) {
	for ; ctx.Err() == nil; pace.Sleep(ctx, sweepLoadsEvery) {
		e.loads.Sweep(func(group string) bool { return e.exists(group) || e.activity.Knows(group) })
	}
}
