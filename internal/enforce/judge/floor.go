package judge

import (
	"maps"
	"math"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// The floor is where a group's reserve begins, and is normally the limit. But a
// group may be far over its limit when the limit drops, when the mode turns hard,
// or after writes that no judge checked. A reserve measured from the limit would
// then be spent already, and the group could not be cleaned up. So its floor is
// its usage at that moment, until usage is back within the limit.
//
// A floor must not rise through anything that a tenant can do again and again, or
// the reserve would have no end. Judge.floors has an entry only while a group
// that has a floor is over.
//
// A tenant may edit its ResourceQuota. If its group is already over, lowering that
// therefore lifts the floor no higher than the old limit plus its reserve, or plus a
// tenth if that is more. The checkpoint keeps the floors, because a start without
// them takes each afresh, and so grants a new reserve.

var noFloor = accounting.Floor{Limit: usage{Bytes: keyspace.NoLimit, Keys: keyspace.NoLimit}}

func limitOf(l *keyspace.Limits) usage { return eachSpace(func(s *space) int64 { return s.limit(l) }) }

func needsFloor(l *keyspace.Limits, used usage) bool {
	return l.HasFloor() && (above(used.Bytes, l.MaxBytes) || above(used.Keys, l.MaxKeys))
}

// NeedFloors names the groups of l that have a floor and are over a limit.
func NeedFloors(l *accounting.Ledger, p keyspace.Policy) (full []string) {
	for name, used := range l.Groups() {
		if needsFloor(new(p.Limits(name)), used) {
			full = append(full, name)
		}
	}
	return full
}

// Floors returns a copy of the floors, by group.
func (j *Judge) Floors() map[string]accounting.Floor { return maps.Clone(j.floors) }

// Floor returns a group's entry in Floors, or the zero Floor.
func (j *Judge) Floor(group string) accounting.Floor { return j.floors[group] }

// ReserveUsed returns how many bytes of used lie above a group's floor.
func ReserveUsed(floor accounting.Floor, l *keyspace.Limits, used usage) int64 {
	if floor == (accounting.Floor{}) || !l.HasFloor() || !above(used.Bytes, l.MaxBytes) {
		return 0
	}
	return max(0, used.Bytes-floorUnder(floor, l, used, false).Level.Bytes)
}

// ceiling returns how far d may take its group.
//
// A client of kube-apiserver can mark each object for deletion only once, so under
// a Kubernetes rule a mark always passes. The clients of a plain rule may speak to
// etcd, and set and clear a mark without end. There it gets a fourth third.
func (s *space) ceiling(j *Judge, d *demand) int64 {
	a := d.account
	limit := s.limit(&a.limits)
	switch {
	case d.class == keyspace.Mark && a.limits.Kubernetes || limit == keyspace.NoLimit:
		return math.MaxInt64
	case d.class == keyspace.Ordinary || a.limits.ReserveOff:
		return limit
	}
	if floor, raised := j.floors[a.name]; raised {
		limit = s.of(floor.Level)
	}
	return addCapped(limit, s.reserve(&a.limits, int64(d.class), d.plain))
}

// wholeReserve returns the reserve of plain keys, or else that of Kubernetes
// objects, which is never less.
func (s *space) wholeReserve(l *keyspace.Limits, plain bool) int64 {
	if l.ReserveOff {
		return 0
	}
	return s.reserve(l, int64(keyspace.Vital), plain)
}

// settleFloor follows a change from the limits was to a's present ones.
func (j *Judge) settleFloor(a *account, was *keyspace.Limits) {
	if !j.live {
		return
	}
	used := j.used(a)
	if !needsFloor(&a.limits, used) {
		delete(j.floors, a.name)
		return
	}
	old, ok := j.floors[a.name]
	if !ok {
		old = noFloor
	}
	j.floors[a.name] = floorUnder(old, &a.limits, used, was.Delegated)
}

// floorUnder returns the floor that follows old once limits are in force.
func floorUnder(old accounting.Floor, limits *keyspace.Limits, used usage, wasDelegated bool) accounting.Floor {
	return accounting.Floor{Limit: limitOf(limits), Level: eachSpace(func(s *space) int64 {
		level, was, limit, used := s.of(old.Level), s.of(old.Limit), s.limit(limits), s.of(used)
		switch {
		case !above(used, limit):
			return limit
		case was == keyspace.NoLimit:
			return used
		case limit >= was:
			return max(level, limit)
		case wasDelegated || limits.Delegated:
			// Whoever may change the limit must not gain a reserve with every edit.
			return min(used, max(level, addCapped(was, max(was/10, s.wholeReserve(limits, false)))))
		}
		return used
	})}
}

// carryFloors moves the floors of the full groups over to a rescanned ledger.
func (j *Judge) carryFloors(full []string, next *accounting.Ledger) {
	for _, name := range full {
		if _, known := j.floors[name]; known || j.loaded {
			a := j.account([]byte(name))
			used, _ := next.Group(name)
			if known && !j.loaded {
				j.floors[name] = floorUnder(j.floors[name], &a.limits, used, false)
			}
			j.floorAt(a, used, j.lawful(a, used.Keys*keyspace.MaxMarkGrowth))
		}
	}
}

// lawful returns how far above its floor all replicas together can have let a
// group go, with so many bytes of marks.
func (j *Judge) lawful(a *account, marks int64) usage {
	return eachSpace(func(s *space) int64 {
		share := max(shareOf(s.limit(&a.limits)), s.step)
		overshoot := min(j.otherReplicas(), math.MaxInt64/share) * share
		return addCapped(addCapped(s.wholeReserve(&a.limits, false), overshoot), s.of(usage{Bytes: marks}))
	})
}

// tolerated returns how far above its floor a revision may leave a group before
// the floor rises.
//
// What may use the reserve can come through another replica again and again, so it
// must pass all that is lawful. Ordinary growth cannot, since every replica refuses
// it once the group is over. It therefore needs no allowance for replicas, and may
// take only half of a plain rule's reserve, which can be less than one share.
func (j *Judge) tolerated(revision *applying) usage {
	d := &revision.demand
	if revision.fresh || d.class == keyspace.Mark {
		return usage{Bytes: math.MaxInt64, Keys: math.MaxInt64}
	}
	return eachSpace(func(s *space) int64 {
		switch l := &d.account.limits; {
		case d.class != keyspace.Ordinary || s.of(d.growth) <= 0:
			return s.of(j.lawful(d.account, 0))
		case l.ForLeased:
			return s.wholeReserve(l, true) / 2
		default:
			return s.wholeReserve(l, false)
		}
	})
}

// floorAt records that a holds used. If that is more than tolerated above the
// floor, the floor rises to it.
func (j *Judge) floorAt(a *account, used, tolerated usage) {
	if !needsFloor(&a.limits, used) {
		delete(j.floors, a.name)
		return
	}
	floor, ok := j.floors[a.name]
	if !ok {
		floor = accounting.Floor{Level: limitOf(&a.limits), Limit: limitOf(&a.limits)}
	}
	floor.Level = eachSpace(func(s *space) int64 {
		level, limit, used := s.of(floor.Level), s.limit(&a.limits), s.of(used)
		switch {
		case !above(used, limit):
			return limit
		case used > addCapped(level, s.of(tolerated)):
			return used
		}
		return level
	})
	j.floors[a.name] = floor
}

// addCapped adds two sizes that a configuration can make as large as it likes.
func addCapped(a, b int64) int64 { return min(a, math.MaxInt64-b) + b }
