package judge

import (
	"cmp"
	"slices"
)

// seats limits what one group's calls may have under way in etcd.
//
// etcd serves calls as they come, so a tenant that keeps hundreds in flight makes
// everyone else's wait behind them. Here they wait before etcd instead, first in,
// first out, behind their own group's only. This is not one of the limits that
// weigh puts: it counts reads too, it never refuses, and it ends with the reply.
//
// A call in several groups takes their seats one group after another, and keeps
// them while it waits for the next. All calls go in the same order, so none can
// wait for each other in a circle. The order begins with the group that has the
// fewest seats, so that a tenant's backlog does not sit in the seats of a rule
// that encloses its neighbours. A change of policy can change that order, so the
// calls that wait then give back what they have and start again.
type seats struct {
	taken int64
	queue []*Call
}

// Enter gives c its seats. It needs Nothing more, or Authorization first, or its
// Turn, which has come when Ready names it as Seated. Unless it needs
// Authorization, it must end in Leave.
func (j *Judge) Enter(c *Call) Need {
	j.arrived++
	c.seq = j.arrived
	if hard := j.planVisits(c); hard && !c.Authorized {
		return Authorization
	}
	if j.seat(c) {
		return Nothing
	}
	j.unseated[c] = struct{}{}
	return Turn
}

// planVisits works out the seats that c takes, and puts its visits in order.
func (j *Judge) planVisits(c *Call) (hard bool) {
	for i := range c.Visits {
		v := &c.Visits[i]
		v.account, v.seats = j.account([]byte(v.Group)), 0
		if all := v.account.limits.MaxConcurrency; all > 0 {
			if v.seats = j.seatsFor(v, max(all, 2)); v.seats == 1 && j.urgent(v) {
				v.seats = 0
			}
			v.seats = min(v.seats, all)
		}
		hard = hard || v.seats > 0 && v.account.hard()
	}
	slices.SortFunc(c.Visits, func(a, b Visit) int {
		return cmp.Or(cmp.Compare(a.account.limits.MaxConcurrency, b.account.limits.MaxConcurrency), cmp.Compare(a.Group, b.Group))
	})
	return hard
}

// seat takes c as far as it can go, and reports whether that is all the way.
func (j *Judge) seat(c *Call) bool {
	for ; c.seated < len(c.Visits); c.seated++ {
		v := &c.Visits[c.seated]
		if c.seated > 0 { // the account may have been swept while c waited
			v.account = j.account([]byte(v.Group))
		}
		s := &v.account.seats
		if v.seats > 0 && (len(s.queue) > 0 || !v.fits()) {
			if v.Waited = true; v.account.hard() {
				s.queue = append(s.queue, c)
				return false
			}
		}
		s.taken += v.seats
	}
	return true
}

func (v *Visit) fits() bool { return v.account.seats.taken+v.seats <= v.account.limits.MaxConcurrency }

// Leave gives back c's seats, and its place in a queue.
func (j *Judge) Leave(c *Call) {
	delete(j.unseated, c)
	for _, v := range j.rise(c) {
		j.seatNext(v.account)
	}
}

// rise undoes seat, and returns the visits in whose groups others may now move up.
func (j *Judge) rise(c *Call) []Visit {
	seated := c.seated
	for _, v := range c.Visits[:seated] {
		v.account.seats.taken -= v.seats
	}
	if c.seated = 0; seated < len(c.Visits) {
		s := &c.Visits[seated].account.seats
		s.queue, seated = without(s.queue, c), seated+1
	}
	return c.Visits[:seated]
}

func (j *Judge) seatNext(a *account) {
	for s := &a.seats; len(s.queue) > 0; {
		c := s.queue[0]
		v := &c.Visits[c.seated]
		if !v.fits() {
			return
		}
		s.queue[0], s.queue, s.taken = nil, s.queue[1:], s.taken+v.seats
		if c.seated++; j.seat(c) {
			delete(j.unseated, c)
			j.ready.Seated = append(j.ready.Seated, c)
		}
	}
}

// reseat follows a change of policy.
func (j *Judge) reseat() {
	waiting := make([]*Call, 0, len(j.unseated))
	for c := range j.unseated {
		waiting = append(waiting, c)
	}
	slices.SortFunc(waiting, func(a, b *Call) int { return cmp.Compare(a.seq, b.seq) })
	for _, c := range waiting {
		j.rise(c)
	}
	for _, c := range waiting {
		if j.planVisits(c); j.seat(c) {
			delete(j.unseated, c)
			j.ready.Seated = append(j.ready.Seated, c)
		}
	}
}

// Seats returns how many of a group's seats are taken, and how many calls wait for one.
func (j *Judge) Seats(group string) (taken int64, waiting int) {
	if a := j.accounts[group]; a != nil {
		return a.seats.taken, len(a.seats.queue)
	}
	return 0, 0
}
