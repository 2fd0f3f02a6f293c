package judge

import (
	"maps"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// A label can put a group far over its limit, by choosing a smaller plan or by
// moving a namespace into a team. The group needs a floor then, or it could not be
// cleaned up. But labels can be changed again and again, so a floor at the
// group's usage would hand out reserve after reserve.
//
// So a change of labels keeps what is spent. A group that is over afterwards has
// its floor as far below its usage as it was before. A namespace also takes that
// figure along as a debt: to its next team, and through a spell in no team or in a
// plan with room, where there is no floor to remember it.

// debt is how much of the reserve was spent where a namespace has been.
type debt struct {
	spent usage
	at    time.Time
	group string // where it is now,
	owed  usage  // and what that group pays of it
}

// debtLife ends a debt, so that a namespace which really has moved on, or a new
// one of the same name, starts afresh.
const debtLife = 24 * time.Hour

// Relabel puts the labels of m in force, and with them the ResourceQuotas' limits,
// whose caps may depend on labels. The rules in force must be m.From.
func (j *Judge) Relabel(m *accounting.Move, quotas map[string]keyspace.NamespaceQuota) {
	type standing struct{ used, spent usage }
	before := map[string]standing{}
	for _, shift := range m.Shifts {
		for _, group := range [...]string{shift.From, shift.To} {
			if _, known := before[group]; !known {
				used, _ := j.ledger.Group(group)
				before[group] = standing{used, j.spent(group, used)}
			}
		}
	}
	j.ledger.Move(m)
	j.policy.Rules, j.policy.Quotas = m.To, quotas
	j.newEpoch()
	if !j.live {
		return
	}

	maps.DeleteFunc(j.debts, func(_ string, d debt) bool { return j.now.Sub(d.at) > debtLife })
	for _, shift := range m.Shifts {
		if spent := before[shift.From].spent; spent.Positive() {
			j.debts[shift.Part] = debt{spent: spent.Max(j.debts[shift.Part].spent), at: j.now}
		}
		d, indebted := j.debts[shift.Part]
		if !indebted {
			continue
		}
		owed := d.spent
		if shift.Moves() {
			// A team pays no more of a newcomer's debt than the newcomer weighs.
			used, _ := j.ledger.Group(shift.To)
			gained := used.Sub(before[shift.To].used)
			owed = eachSpace(func(s *space) int64 { return min(s.of(owed), s.of(gained)) })
		}
		d.group, d.owed = shift.To, owed
		j.debts[shift.Part] = d
	}
	// Earlier arrivals count too: a team that moves one namespace at a time is over
	// only when the last has come.
	brought := map[string]usage{}
	for _, d := range j.debts {
		brought[d.group] = brought[d.group].Max(d.owed)
	}
	for group, was := range before {
		j.keepSpent(group, was.spent.Max(brought[group]))
	}
}

// spent returns how far a group that holds used is above its floor.
func (j *Judge) spent(group string, used usage) usage {
	if !j.live || !used.Positive() {
		return usage{}
	}
	a := j.account([]byte(group))
	floor, over := j.floors[group]
	return eachSpace(func(s *space) int64 {
		if !over || !above(s.of(used), s.limit(&a.limits)) {
			return 0
		}
		return max(0, s.of(used)-s.of(floor.Level))
	})
}

// keepSpent gives a group that is over the floor that lies spent below its usage.
func (j *Judge) keepSpent(group string, spent usage) {
	used, _ := j.ledger.Group(group)
	if !used.Positive() {
		return
	}
	a := j.account([]byte(group))
	if !needsFloor(&a.limits, used) {
		return
	}
	j.floors[group] = accounting.Floor{Limit: limitOf(&a.limits), Level: eachSpace(func(s *space) int64 {
		if limit := s.limit(&a.limits); !above(s.of(used)-s.of(spent), limit) {
			return limit
		}
		return s.of(used) - s.of(spent)
	})}
}
