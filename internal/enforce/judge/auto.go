package judge

import (
	"slices"
	"time"
)

// This file chooses the seats of the groups that have max_concurrency: auto.
//
// The model is that etcd is one queue. A call takes a calm delay, which is the network's
// and the disk's, and waits besides for all that others have under way. So a group that
// keeps more under way than etcd needs to stay busy gains nothing, and delays everyone.
//
// LEDBAT (RFC 6817) keeps a bulk transfer out of the way of others on a link by watching
// the delay above the calm one. This does the same, but a group's own delay is its own
// affair. It watches the small calls of the others, and only of those that ask less than
// half as much of etcd, so that two equally busy groups leave each other alone.
//
//   - When such a call is late, the busy group's seats are cut to 0.7, once a round trip.
//     One late call may be a hiccup, so it takes two, close together, to bring a limit on.
//     While all are late, the cut is as deep as the model says it must be, down to a quarter.
//   - Each that is prompt gives a tenth of a seat back. The two balance when about one
//     call in a hundred or fewer is late.
//   - The limit is lifted once it holds nothing back, or there is nobody to hurt.
//
// LEDBAT takes the least delay for the calm one. That fails on a disk which becomes slow,
// or is erratic: every call would be late, and holding back would not help. So the calls
// that are made while no group crowds etcd also teach how slow it is by itself. A group
// that is down to its fewest seats does not crowd it, so a wrong guess corrects itself.
//
// Fewer seats cannot soften a replay, which stops every write however few are under way.
// A group whose replay made a call late rests before its next instead.

const (
	// A call is late past its calm delay and this margin, or twice that delay if more.
	margin = 10 * time.Millisecond

	fewestSeats = 8
	cutTo       = 0.7
	deepestCut  = 0.25
	givenBack   = 0.1
	liftAfter   = 2 * time.Second
	suspectFor  = 10 // prompt calls

	// mostAutoSeats is the most that one call counts for.
	mostAutoSeats = 256
	// A group's demand is the most that it has asked for lately, since a client's calls come in bursts.
	demandPeriod = 250 * time.Millisecond

	restFactor                = 10 // times the delay that was caused
	shortestRest, longestRest = time.Second, 5 * time.Second
)

// tuner is the state that all groups share.
type tuner struct {
	reads, writes calm
	busy          []*seats  // of the groups that have lately asked for more than fewestSeats, or replayed
	others        seats     // stands for all calls that take no automatic seat
	crowdedAt     time.Time // when a group last stopped crowding etcd
	tickedAt      time.Time
}

// tuning is one group's state.
type tuning struct {
	limit      float64       // 0 for none
	cause      time.Duration // the delay that brought the limit on
	cutAt      time.Time     // of the last late call that counted
	takenAtCut int64
	suspected  int       // for so many more calls, a late one brings a limit on
	neededAt   time.Time // when a quieter group last had a call answered
	listed     bool      // as busy

	peak, lastPeak int64 // of the demand, in this period and the one before
	periodEnds     time.Time

	replays              int // under way
	replayedAt, restEnds time.Time
}

// calm is what a small call takes while no group crowds etcd.
type calm struct {
	known bool // usual is no longer a guess
	usual time.Duration
	rare  time.Duration // a quarter more than what one call in a hundred exceeds
}

func (c *calm) allowed() time.Duration { return max(c.usual+margin, 2*c.usual, c.rare) }

func (c *calm) learn(delay time.Duration, crowded bool) {
	if c.usual = min(c.usual, delay); crowded {
		return
	}
	// Steps up that are a hundred times those down settle on the 99th percentile.
	if allowed := c.allowed(); delay+delay/4 > allowed {
		c.rare = allowed + allowed/10
	} else {
		c.rare -= c.rare / 1000
	}
	c.usual += (min(delay, c.allowed()) - c.usual) / 8
}

func (s *seats) crowds() bool {
	return s.replays > 0 || s.taken > fewestSeats && int(s.limit) != fewestSeats
}

// demand returns how many seats the group has lately wanted at once.
func (s *seats) demand(now time.Time) int64 {
	if late := now.Sub(s.periodEnds); late >= 0 {
		if s.lastPeak = s.peak; late >= demandPeriod {
			s.lastPeak = 0
		}
		s.peak, s.periodEnds = 0, now.Add(demandPeriod)
	}
	s.peak = max(s.peak, s.taken+s.queued)
	return max(s.peak, s.lastPeak)
}

// asked follows a rise in what a group has under way or waiting.
func (t *tuner) asked(s *seats, now time.Time) {
	if (s.demand(now) > fewestSeats || s.replays > 0) && !s.listed {
		s.listed, t.busy = true, append(t.busy, s)
	}
}

// ending comes before a call gives back its seats.
func (t *tuner) ending(s *seats, now time.Time) {
	if s.crowds() {
		t.crowdedAt = now
	}
}

// Answered learns from a call that etcd has just answered with little data. Leave follows.
func (j *Judge) Answered(c *Call) {
	if !c.small {
		return
	}
	t, delay, etcd := &j.tuner, j.now.Sub(c.seatedAt), &j.tuner.reads
	if c.writes {
		etcd = &t.writes
	}
	crowded := !t.crowdedAt.Before(c.seatedAt) || slices.ContainsFunc(t.busy, (*seats).crowds)
	if !etcd.known && (c.early || !crowded) {
		etcd.usual, etcd.known = delay, true
	} else if !etcd.known {
		// This call has met a flood. A guess that is too low corrects itself, and one that is too high may not.
		etcd.usual = max(t.reads.usual, t.writes.usual)
	}
	late := delay > etcd.allowed()
	etcd.learn(delay, crowded)

	own := c.demand(j)
	for _, s := range t.busy {
		if c.visitsAuto(s) {
			continue
		}
		if late && (s.replays > 0 || s.replayedAt.After(c.seatedAt)) {
			s.restEnds = later(s.restEnds, j.now.Add(min(max(restFactor*delay, shortestRest), longestRest)))
		}
		demand := s.demand(j.now)
		if demand <= max(2*own, fewestSeats) {
			continue
		}
		was := int(s.limit)
		if s.neededAt = j.now; !late {
			s.suspected = max(s.suspected-1, 0)
		}
		switch {
		case !crowded && s.cause <= etcd.allowed(): // etcd is as slow without this group
			s.limit = 0
		case late:
			s.cut(c, delay, etcd.allowed(), demand, own, j.now)
		case s.limit == 0:
		case s.limit < float64(demand):
			s.limit += givenBack
		default:
			s.limit = 0
		}
		if int(s.limit) != was {
			j.seatNext(s)
		}
	}
}

// cut follows a late call, of a group whose demand is own.
func (s *seats) cut(c *Call, delay, allowed time.Duration, demand, own int64, now time.Time) {
	if c.seatedAt.Before(s.cutAt) { // it tells nothing new
		return
	}
	seats := float64(demand)
	if s.limit > 0 {
		seats = min(s.limit, seats)
	}
	next := cutTo * seats
	if s.suspected == suspectFor { // the call before was late too, and this one met what was taken then
		next = min(next, max(float64(s.takenAtCut)*float64(allowed)/float64(delay), deepestCut*seats))
	}
	if s.limit == 0 {
		s.cause = delay
	}
	if s.limit > 0 || s.suspected > 0 {
		s.limit = max(next, fewestSeats, min(seats, float64(own)))
	}
	s.cutAt, s.takenAtCut = now, s.taken
	s.suspected = suspectFor
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// demand returns that of c's quietest group.
func (c *Call) demand(j *Judge) int64 {
	if !c.auto {
		return j.tuner.others.demand(j.now)
	}
	least := int64(1 << 60)
	for i := range c.Visits {
		if v := &c.Visits[i]; v.auto {
			least = min(least, v.account.seats.demand(j.now))
		}
	}
	return least
}

func (c *Call) visitsAuto(s *seats) bool {
	for i := range c.Visits {
		if v := &c.Visits[i]; v.auto && &v.account.seats == s {
			return true
		}
	}
	return false
}

// Rest returns how long a replay must wait before it may Enter.
func (j *Judge) Rest(c *Call) (rest time.Duration) {
	j.planVisits(c)
	for i := range c.Visits {
		if v := &c.Visits[i]; v.auto && v.account.seats.restEnds.After(j.now) {
			rest, v.Waited = max(rest, v.account.seats.restEnds.Sub(j.now)), true
		}
	}
	return rest
}

// tune lifts the limits that protect nobody.
func (j *Judge) tune() {
	t := &j.tuner
	// Under a flood that never ends nothing is learnt, so what was learnt of a bad spell must fade.
	const fadeIn = 10 * time.Minute
	passed := min(j.now.Sub(t.tickedAt), time.Second)
	for _, c := range [...]*calm{&t.reads, &t.writes} {
		c.rare -= time.Duration(float64(c.rare) * float64(passed) / float64(fadeIn))
	}
	t.tickedAt = j.now
	for _, s := range t.busy {
		if s.limit > 0 && j.now.Sub(s.neededAt) >= liftAfter {
			s.limit = 0
			j.seatNext(s)
		}
	}
	t.busy = slices.DeleteFunc(t.busy, func(s *seats) bool {
		s.listed = s.limit > 0 || s.demand(j.now) > fewestSeats || s.replays > 0 || j.now.Before(later(s.restEnds, s.replayedAt.Add(longestRest)))
		return !s.listed
	})
}
