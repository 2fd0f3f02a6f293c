package enforce

import (
	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// This file counts the calls that wait. One that does not never comes here.

// obstacle says what t waits for, if it has a need. It is called under the lock.
func (e *Enforcer) obstacle(t *judge.Ticket, need judge.Need) activity.Obstacle {
	switch {
	case need == judge.Turn && t.WaitsForWrites():
		return activity.Room
	case need == judge.Turn && !e.judge.Stale():
		return activity.Brake
	}
	return activity.Ledger
}

// groups returns the groups that c counts in. While c is queued for seats it needs
// the lock, since the judge may sort its visits.
func (c *Call) groups() (groups []string) {
	for i := range c.Visits {
		groups = append(groups, c.Visits[i].Group)
	}
	if groups == nil {
		return []string{string(c.outsider(new(keyspace.Matches)))}
	}
	return groups
}

// AwaitMemory counts c as waiting for room for its reply while take runs. c may be nil.
func (c *Call) AwaitMemory(take func() error) error {
	if c != nil {
		defer c.e.loads.Wait(activity.Memory, c.groups())()
	}
	return take()
}
