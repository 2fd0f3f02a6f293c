package judge

import (
	"math"
	"slices"
	"strings"
	"time"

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
	// Replay marks a watch that starts far in the past, whose Size is the history since then.
	Replay bool

	op      *Op
	padding int64 // what its Size has beyond its leaves
	leaves  int
	writes  bool
	small   bool // it asks so little that its delay is not of its own making

	seq      uint64
	seated   int       // how many of its visits have their seats
	auto     bool      // some visit is
	early    bool      // no group was busy when it got its seats
	underWay bool      // it has all its seats,
	seatedAt time.Time // since then
}

// Visit is a call's part in one group.
type Visit struct {
	Group  string
	Ops    [2][]*Op // its leaves there, in the Then and in the Else
	Waited bool     // for its turn, or would have in hard mode

	writes bool
	paid   int64 // in advance, for waste

	account *account
	seats   int64
	auto    bool // the judge chooses how many the group has
}

// NewCall sorts op's leaves into groups. It does not touch a judge.
func NewCall(rules *keyspace.Rules, op *Op, buf *keyspace.Matches) Call {
	const mostSmallLeaves = 4
	c := Call{op: op, padding: op.Size, small: op.Size < seatBytes}
	places := map[string]int{} // in c.Visits
	for leaf, branch := range op.Leaves {
		c.leaves++
		c.padding, c.writes = max(c.padding-leaf.Sent(), 0), c.writes || leaf.Kind != Range
		c.small = c.small && len(leaf.End) == 0 && c.leaves <= mostSmallLeaves
		for _, m := range rules.MatchSpan(leaf.Key, leaf.End, buf) {
			place, known := places[string(m.Group)]
			if !known {
				place, c.Visits = len(c.Visits), append(c.Visits, Visit{Group: string(m.Group)})
				places[c.Visits[place].Group] = place
			}
			v := &c.Visits[place]
			v.Ops[branch], v.writes = append(v.Ops[branch], leaf), v.writes || leaf.Kind != Range
		}
	}
	return c
}

// Reads reports whether c is for keys, and only reads them.
func (c *Call) Reads() bool { return c.leaves > 0 && !c.writes }

// Proposed returns how many bytes c sends through raft for one of its Visits.
func (c *Call) Proposed(visit int) int64 {
	if c.Visits[visit].writes {
		return c.op.Size
	}
	return 0
}

// urgent reports whether the visit is only for single keys that must not wait.
func (j *Judge) urgent(v *Visit) bool {
	canWait := func(op *Op) bool { return len(op.End) > 0 || !j.policy.Rules.Urgent(op.Key, &j.matches) }
	return !slices.ContainsFunc(v.Ops[0], canWait) && !slices.ContainsFunc(v.Ops[1], canWait)
}

// innermost reports whether no other hard group of c lies within v's.
func (j *Judge) innermost(c *Call, v *Visit) bool {
	for i := range c.Visits {
		if w := &c.Visits[i]; w != v && w.account.hard() && j.within(w, v) && !j.within(v, w) {
			return false
		}
	}
	return true
}

func (j *Judge) within(inner, outer *Visit) bool {
	var rules [2]string
	rules[0], _, _ = strings.Cut(outer.Group, "/")
	rules[1], _, _ = strings.Cut(inner.Group, "/")
	surrounds, known := j.surrounds[rules]
	if !known {
		surrounds = j.policy.Rules.Surrounds(rules[0], rules[1])
		j.surrounds[[2]string{strings.Clone(rules[0]), strings.Clone(rules[1])}] = surrounds
	}
	return surrounds
}

// seatsFor returns how many of a group's seats a visit takes.
func (j *Judge) seatsFor(c *Call, v *Visit, all int64) int64 {
	most := (all - 1) * seatBytes
	var moved [2]int64
	for branch, ops := range v.Ops {
		for _, op := range ops {
			if moved[branch] += op.Sent(); op.Returns && moved[branch] < most {
				moved[branch] += j.Predict(op, most-moved[branch])
			}
		}
	}
	return min(all, 1+(c.padding+max(moved[0], moved[1]))/seatBytes)
}

// MayHaveChanged reports whether a leaf reads past values that the ledger may not know.
func (j *Judge) MayHaveChanged(op *Op) bool {
	if op.Revision <= 0 || op.Revision >= j.ledger.Revision() {
		return false
	}
	entry, exists := j.ledger.Index().Get(op.Key)
	return len(op.End) > 0 || !exists || entry.ModRevision > op.Revision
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
