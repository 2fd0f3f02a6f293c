package judge

import (
	"cmp"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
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
// wait for each other in a circle. The order begins with the groups whose seats
// are automatic (auto.go), and goes on with the one that has the fewest, so that a
// tenant's backlog does not sit in the seats of a rule that encloses its neighbours.
// A change of policy can change that order, so the calls that wait then give back
// what they have and start again.
type seats struct {
	taken  int64
	queue  []*Call
	queued int64 // the seats that those want
	tuning
}

// Enter gives c its seats. It needs Nothing more, or Authorization first, or its
// Turn, which has come when Ready names it as Seated. Unless it needs
// Authorization, it must end in Leave.
func (j *Judge) Enter(c *Call) Need {
	j.arrived++
	c.seq = j.arrived
	if weighs := j.planVisits(c); weighs && !c.Authorized {
		return Authorization
	}
	if j.seat(c) {
		return Nothing
	}
	j.unseated[c] = struct{}{}
	return Turn
}

// planVisits works out the seats that c takes, and puts its visits in order. It reports
// whether those could make anyone wait.
func (j *Judge) planVisits(c *Call) (weighs bool) {
	for i := range c.Visits {
		c.Visits[i].account = j.account([]byte(c.Visits[i].Group))
	}
	c.auto = false
	for i := range c.Visits {
		v := &c.Visits[i]
		limits, s := &v.account.limits, &v.account.seats
		v.seats, v.auto = 0, limits.Auto == keyspace.AutoAlways || limits.Auto == keyspace.AutoIfInnermost && j.innermost(c, v)
		all := limits.MaxConcurrency
		if v.auto && !c.Replay {
			all = mostAutoSeats
		}
		if all > 0 {
			if v.seats = j.seatsFor(c, v, max(all, 2)); v.seats == 1 && j.urgent(v) {
				v.seats, v.auto = 0, false
			}
			v.seats = min(v.seats, all)
		}
		c.auto = c.auto || v.auto
		// A quiet group's calls are spared the check, but one without rights cannot make it look busy.
		weighs = weighs || v.seats > 0 && v.account.hard() && (!v.auto || s.taken+v.seats > fewestSeats)
	}
	slices.SortFunc(c.Visits, func(a, b Visit) int {
		x, y := &a.account.limits, &b.account.limits
		return cmp.Or(cmp.Compare(x.MaxConcurrency, y.MaxConcurrency), cmp.Compare(x.Auto, y.Auto), cmp.Compare(a.Group, b.Group))
	})
	return weighs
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
				s.queue, s.queued = append(s.queue, c), s.queued+v.seats
				s.demand(j.now)
				return false
			}
		}
		j.take(c, v)
	}
	c.underWay, c.seatedAt, c.early = true, j.now, len(j.tuner.busy) == 0
	if !c.auto {
		j.tuner.others.taken++
		j.tuner.others.demand(j.now)
	}
	return true
}

func (j *Judge) take(c *Call, v *Visit) {
	s := &v.account.seats
	if s.taken += v.seats; !v.auto {
		return
	}
	if c.Replay {
		s.replays++
	}
	j.tuner.asked(s, j.now)
}

func (v *Visit) fits() bool {
	s := &v.account.seats
	if v.auto { // a call that is larger than the limit goes alone
		return s.limit == 0 || s.taken == 0 || s.taken+v.seats <= int64(s.limit)
	}
	return s.taken+v.seats <= v.account.limits.MaxConcurrency
}

// idle reports whether the seats can be forgotten.
func (s *seats) idle() bool { return s.taken == 0 && !s.listed }

// Leave gives back c's seats, and its place in a queue.
func (j *Judge) Leave(c *Call) {
	delete(j.unseated, c)
	visits := j.rise(c)
	for i := range visits {
		j.seatNext(&visits[i].account.seats)
	}
}

// rise undoes seat, and returns the visits in whose groups others may now move up.
func (j *Judge) rise(c *Call) []Visit {
	seated := c.seated
	for i := range seated {
		v := &c.Visits[i]
		s := &v.account.seats
		if v.auto {
			if j.tuner.ending(s, j.now); c.Replay {
				s.replays, s.replayedAt = s.replays-1, j.now
			}
		}
		s.taken -= v.seats
	}
	if c.underWay && !c.auto {
		j.tuner.others.taken--
	}
	if c.seated, c.underWay = 0, false; seated < len(c.Visits) {
		v := &c.Visits[seated]
		s := &v.account.seats
		s.queue, s.queued, seated = without(s.queue, c), s.queued-v.seats, seated+1
	}
	return c.Visits[:seated]
}

func (j *Judge) seatNext(s *seats) {
	for len(s.queue) > 0 {
		c := s.queue[0]
		v := &c.Visits[c.seated]
		if !v.fits() {
			return
		}
		s.queue[0], s.queue, s.queued = nil, s.queue[1:], s.queued-v.seats
		j.take(c, v)
		if c.seated++; j.seat(c) {
			delete(j.unseated, c)
			j.ready.Seated = append(j.ready.Seated, c)
		}
	}
}

// reseat follows a change of policy.
func (j *Judge) reseat() {
	j.surrounds = map[[2]string]bool{}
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

// Seating is the state of a group's seats.
type Seating struct {
	Taken   int64
	Waiting int   // calls
	Chosen  int64 // how many the judge now gives a group whose seats are automatic; 0 for no limit
}

// Seats returns the state of a group's seats.
func (j *Judge) Seats(group string) Seating {
	if a := j.accounts[group]; a != nil {
		return Seating{a.seats.taken, len(a.seats.queue), int64(a.seats.limit)}
	}
	return Seating{}
}
