package enforce

import (
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// The floor is where a group's reserve begins. It is normally the limit. A group
// that is far over when the limit drops, the mode turns hard, or unenforced
// writes carry it past the whole reserve would have no reserve left, so its floor
// is then its usage at that moment, until usage is back within the limit.
//
// Enforcer.floors has an entry only while a hard Kubernetes group is over.

const fromResourceQuota = "resourcequota"

var noFloor = accounting.Floor{Limit: usage{Bytes: keyspace.NoLimit, Keys: keyspace.NoLimit}}

func hasFloor(l keyspace.Limits) bool { return l.Kubernetes && l.Mode == keyspace.Hard }

// settleFloor follows a change from the limits was to a's present ones.
func (e *Enforcer) settleFloor(a *account, was keyspace.Limits) {
	if !e.live {
		return
	}
	used := e.used(a)
	if !hasFloor(a.limits) || !over(used, limitOf(a.limits)) {
		delete(e.floors, a.name)
		return
	}
	e.floors[a.name] = floorUnder(e.floorOf(a.name), a.limits, used, was.Source == fromResourceQuota)
}

func (e *Enforcer) floorOf(name string) accounting.Floor {
	if floor, ok := e.floors[name]; ok {
		return floor
	}
	return noFloor
}

// floorUnder returns the floor that follows old once limits are in force.
func floorUnder(old accounting.Floor, limits keyspace.Limits, used usage, wasQuota bool) accounting.Floor {
	limit, reserve := limitOf(limits), reserveOf(limits)
	level := func(level, was, limit, used, reserve int64) int64 {
		switch {
		case !above(used, limit):
			return limit
		case was == keyspace.NoLimit:
			return used
		case limit >= was:
			return max(level, limit)
		case wasQuota || limits.Source == fromResourceQuota:
			// Whoever may edit a ResourceQuota must not gain a reserve with every edit.
			return min(used, max(level, addCapped(was, max(was/10, reserve))))
		}
		return used
	}
	return accounting.Floor{Limit: limit, Level: usage{
		Bytes: level(old.Level.Bytes, old.Limit.Bytes, limit.Bytes, used.Bytes, reserve.Bytes),
		Keys:  level(old.Level.Keys, old.Limit.Keys, limit.Keys, used.Keys, reserve.Keys),
	}}
}

// moveFloor follows a revision that took a to used.
func (e *Enforcer) moveFloor(a *account, t turn, used usage) {
	if !hasFloor(a.limits) {
		return
	}
	// Marking an object for deletion passes any reserve, through any replica.
	unenforced := !t.enforced && t.tier != tierAlways
	e.floorAt(a, used, unenforced, usage{})
}

// carryFloors moves the floors of the full groups over to a rescanned ledger.
func (e *Enforcer) carryFloors(full []string, next *accounting.Ledger) {
	for _, name := range full {
		if _, known := e.floors[name]; known || e.loaded {
			a := e.account([]byte(name))
			used, _ := next.Group(name)
			if known && !e.loaded {
				e.floors[name] = floorUnder(e.floors[name], a.limits, used, false)
			}
			e.floorAt(a, used, true, usage{Bytes: used.Keys * maxMarkGrowth})
		}
	}
}

// floorAt records that a holds used. If that may be the work of unenforced
// writes, and is past the whole reserve and slack, the floor rises to it.
func (e *Enforcer) floorAt(a *account, used usage, unenforced bool, slack usage) {
	limit := limitOf(a.limits)
	if !hasFloor(a.limits) || !over(used, limit) {
		delete(e.floors, a.name)
		return
	}
	floor, ok := e.floors[a.name]
	if !ok {
		floor = accounting.Floor{Level: limit, Limit: limit}
	}
	// Each other replica may overshoot by 1% or one write.
	others := int64(e.replicas - 1)
	slack.Bytes += others * max(limit.Bytes/100, maxReserveCreate)
	slack.Keys += others * max(limit.Keys/100, 1)
	top := ceilingAbove(floor.Level, a.limits, tierVital).Max(floor.Level)
	level := func(level, limit, used, top, slack int64) int64 {
		switch {
		case !above(used, limit):
			return limit
		case unenforced && used-slack > top:
			return used
		}
		return level
	}
	floor.Level = usage{
		Bytes: level(floor.Level.Bytes, limit.Bytes, used.Bytes, top.Bytes, slack.Bytes),
		Keys:  level(floor.Level.Keys, limit.Keys, used.Keys, top.Keys, slack.Keys),
	}
	e.floors[a.name] = floor
}
