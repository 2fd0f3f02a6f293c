package judge

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// sweepAtOnce is how many accounts one Tick looks at.
const sweepAtOnce = 2048

// account is what the judge keeps for a group beside the ledger's totals.
type account struct {
	name   string
	epoch  uint64
	limits keyspace.Limits

	keys     []*heldKey // those that are in the group, in no order
	extra    usage      // charge minus usage: the sum of those keys' extra
	exposure usage      // the sum of those keys' exposure
	asked    amounts    // the sum of the demands of admitted writes, unless their outcome is unknown

	queue  []*Ticket // waiting for room, in line
	claims []*Ticket // spending credit here, or waiting to

	bucket   bucket
	waste    waste
	earmarks earmarks
	seats    seats
	applying applying
}

// account returns the named group's account, up to date.
func (j *Judge) account(name []byte) *account {
	a := j.accounts[string(name)]
	if a == nil {
		a = &account{name: string(name)}
		j.accounts[a.name] = a
	}
	if a.epoch != j.epoch {
		was := a.limits
		a.epoch, a.limits = j.epoch, j.policy.Limits(a.name)
		j.settleFloor(a, &was)
	}
	return a
}

func (a *account) hard() bool { return a.limits.Mode == keyspace.Hard }

func (j *Judge) anyHard(groups []keyspace.Match) bool {
	return slices.ContainsFunc(groups, func(m keyspace.Match) bool { return j.account(m.Group).hard() })
}

func (j *Judge) used(a *account) usage {
	used, _ := j.ledger.Group(a.name)
	return used
}

// blank reports whether the group can be forgotten without gaining by it.
func (a *account) blank(j *Judge) bool {
	return a.bucket.full(a.limits.Rate, j.now) && a.seats.idle() && a.waste.blank(a.limits.Rate, j.now)
}

// sweepAccounts forgets groups that are gone, since clients can invent them. A
// walk of a map starts at random, so in time every account is looked at.
func (j *Judge) sweepAccounts() {
	left := sweepAtOnce
	for name, a := range j.accounts {
		if _, exists := j.ledger.Group(name); !exists && len(a.keys) == 0 && !a.applying.open && a.blank(j) {
			delete(j.accounts, name)
			if j.live { // until then, the rule that makes the group may not have loaded
				delete(j.floors, name)
			}
		}
		if left--; left == 0 {
			return
		}
	}
}
