package judge

import (
	"fmt"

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
// that leaks leases then slows only itself.
func (j *Judge) decideLease(t *Ticket) Need {
	f := &j.file
	switch b := j.brakeFor(0); {
	case !f.holdsBack():
	case b.Tight && !j.braking():
		t.Paced = []string{j.grantsOf(t).name}
	case b.Tight:
		if need, _ := j.takeTurn(&t.branches[0], j.grantsOf(t), accounting.LeaseCost); need != Nothing {
			return need
		}
	case j.braking() && 2*int64(j.replicas)*j.unconfirmed() > b.Room:
		own := &j.grantsOf(t).unconfirmed
		if own.total(f.generation) > 0 {
			f.wanted = true
			return Turn
		}
		own.add(f.generation, accounting.LeaseCost)
	}
	f.unconfirmed.add(f.generation, accounting.LeaseCost)
	j.Release(t)
	return Nothing
}

// grantsOf returns the account of the grants on t's connection.
func (j *Judge) grantsOf(t *Ticket) *account {
	return j.account(fmt.Appendf(nil, "(leases)/%d", t.connection))
}
