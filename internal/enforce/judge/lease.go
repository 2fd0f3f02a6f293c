package judge

import (
	"cmp"
	"fmt"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// NewLeaseTicket returns a ticket for granting a lease on the numbered
// connection. It ends with its verdict, which is never an error.
func NewLeaseTicket(connection uint64) *Ticket {
	t := &Ticket{lease: true, connection: connection, Authorized: true}
	t.branches[0].ticket = t
	return t
}

// decideLease paces grants while etcd is tight, and before that keeps a burst of
// them from outrunning the samples, as headroom does for writes. A lease belongs to
// no group and sends no event, so each connection is treated as a group. A client
// that leaks leases then slows only itself. A grant cannot be refused, so one that
// has waited MaxWait for a sample goes without.
func (j *Judge) decideLease(t *Ticket) Need {
	const cost = accounting.LeaseCost
	f := &j.file
	if f.holdsBack() {
		a := j.account(fmt.Appendf(nil, "(leases)/%d", t.connection))
		switch own, tight := a.unconfirmed.total(f.generation), j.brakeFor(0).Tight; {
		case tight && !j.braking():
			t.Paced = []string{a.name}
		case tight:
			t.Until = time.Time{}
			if need, _ := j.takeTurn(&t.branches[0], a, cost); need != Nothing {
				return need
			}
		case j.braking() && !t.late && (j.couldOverflow(cost, own) || j.takesTheRoom(cost, own)):
			t.deadline = cmp.Or(t.deadline, j.now.Add(MaxWait))
			t.Until, f.wanted = t.deadline, true
			return Turn
		}
		a.unconfirmed.add(f.generation, cost)
	}
	f.unconfirmed.add(f.generation, cost)
	j.Release(t)
	return Nothing
}
