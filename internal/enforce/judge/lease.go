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

// decideLease paces grants while etcd is tight. A lease belongs to no group and
// sends no event, so each connection takes turns as a group does. A client that
// leaks leases then slows only itself.
func (j *Judge) decideLease(t *Ticket) Need {
	f := &j.file
	if f.holdsBack() && j.brakeFor(0).Tight {
		a := j.account(fmt.Appendf(nil, "(leases)/%d", t.connection))
		if !j.braking() {
			t.Paced = []string{a.name}
		} else if need, _ := j.takeTurn(&t.branches[0], a, accounting.LeaseCost); need != Nothing {
			return need
		}
	}
	f.unconfirmed.add(f.generation, accounting.LeaseCost)
	j.Release(t)
	return Nothing
}
