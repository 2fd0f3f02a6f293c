package judge

import (
	"math"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// seatBytes is how much a call may move for each seat beyond its first.
	seatBytes = 100 << 10
	// recordBytes is about what a reply adds to each key and value.
	recordBytes = 20
)

// Call is a request that takes seats in each of its groups.
type Call struct {
	Visits []Visit
	// Authorized says that the caller may use those groups, as far as etcd cares.
	Authorized bool

	seq    uint64
	seated int // how many of its visits have their seats
}

// Visit is a call's part in one group.
type Visit struct {
	Group  string
	Ops    [2][]*Op // its leaves there, in the Then and in the Else
	Waited bool     // for a seat, or would have in hard mode

	account *account
	seats   int64
}

// NewCall sorts op's leaves into groups. It does not touch a judge.
func NewCall(rules *keyspace.Rules, op *Op, buf *keyspace.Matches) (c Call) {
	places := map[string]int{} // in c.Visits
	for leaf, branch := range op.Leaves {
		for _, m := range rules.MatchSpan(leaf.Key, leaf.End, buf) {
			place, known := places[string(m.Group)]
			if !known {
				place, c.Visits = len(c.Visits), append(c.Visits, Visit{Group: string(m.Group)})
				places[c.Visits[place].Group] = place
			}
			ops := &c.Visits[place].Ops[branch]
			*ops = append(*ops, leaf)
		}
	}
	return c
}

// urgent reports whether the visit is only for single keys that must not wait.
func (j *Judge) urgent(v *Visit) bool {
	canWait := func(op *Op) bool { return len(op.End) > 0 || !j.policy.Rules.Urgent(op.Key, &j.matches) }
	return !slices.ContainsFunc(v.Ops[0], canWait) && !slices.ContainsFunc(v.Ops[1], canWait)
}

// seatsFor returns how many of a group's seats a visit takes.
func (j *Judge) seatsFor(v *Visit, all int64) int64 {
	most := (all - 1) * seatBytes
	var moved [2]int64
	for branch, ops := range v.Ops {
		for _, op := range ops {
			if moved[branch] += op.Sent(); op.Returns && moved[branch] < most {
				moved[branch] += j.Predict(op, most-moved[branch])
			}
		}
	}
	return min(all, 1+max(moved[0], moved[1])/seatBytes)
}

// Predict returns the size of a leaf's reply, or at least enough.
func (j *Judge) Predict(op *Op, enough int64) int64 {
	reply := func(used accounting.Usage, names int64) int64 {
		if op.KeysOnly {
			return names + used.Keys*recordBytes
		}
		return used.Bytes + used.Keys*recordBytes
	}
	keys, maxKeys := opSpan(op.Key, op.End), int64(math.MaxInt64)
	if op.Limit > 0 {
		maxKeys = op.Limit
	}
	return reply(j.ledger.Index().Measure(keys.start, keys.end, maxKeys, func(used accounting.Usage, names int64) bool {
		return reply(used, names) >= enough
	}))
}
