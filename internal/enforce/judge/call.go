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

// Access is one operation of a call, as far as it loads etcd.
type Access struct {
	Key, End []byte // End as in an Op
	Else     bool   // it lies in a Txn's Else
	Writes   bool   // it needs the right to write
	Sent     int64  // bytes that it puts

	Returns  bool  // the reply has the keys,
	KeysOnly bool  // perhaps without values,
	Limit    int64 // and at most so many, unless this is 0
}

// Call is a unary request, which takes seats in each of its groups.
type Call struct {
	Visits []Visit
	// Authorized says that the caller may use those groups, as far as etcd cares.
	Authorized bool

	seq    uint64
	seated int // how many of its visits have their seats
}

// Visit is a call's part in one group.
type Visit struct {
	Group    string
	Accesses []*Access
	Waited   bool // for a seat, or would have in hard mode

	account *account
	seats   int64
}

// Plan makes c a new call, and sorts its accesses into groups. It uses c's memory
// again, and does not touch a judge.
func (c *Call) Plan(rules *keyspace.Rules, accesses []Access, buf *keyspace.Matches) {
	*c = Call{Visits: c.Visits[:0]}
	var places map[string]int // in c.Visits; a call of one access visits no group twice
	if len(accesses) > 1 {
		places = map[string]int{}
	}
	for i := range accesses {
		for _, m := range rules.MatchSpan(accesses[i].Key, accesses[i].End, buf) {
			place, known := places[string(m.Group)]
			if !known {
				if place = c.addVisit(m.Group); places != nil {
					places[c.Visits[place].Group] = place
				}
			}
			c.Visits[place].Accesses = append(c.Visits[place].Accesses, &accesses[i])
		}
	}
}

func (c *Call) addVisit(group []byte) (place int) {
	place = len(c.Visits)
	c.Visits = slices.Grow(c.Visits, 1)[:place+1]
	v := &c.Visits[place]
	if *v = (Visit{Group: v.Group, Accesses: v.Accesses[:0]}); v.Group != string(group) {
		v.Group = string(group)
	}
	return place
}

// urgent reports whether the visit is only for single keys that must not wait.
func (j *Judge) urgent(v *Visit) bool {
	for _, access := range v.Accesses {
		if len(access.End) > 0 || !j.policy.Rules.Urgent(access.Key, &j.matches) {
			return false
		}
	}
	return true
}

// seatsFor returns how many of a group's seats a visit takes.
func (j *Judge) seatsFor(v *Visit, all int64) int64 {
	most := (all - 1) * seatBytes
	var moved [2]int64 // by the Then and the Else
	for _, access := range v.Accesses {
		sum := &moved[0]
		if access.Else {
			sum = &moved[1]
		}
		if *sum += access.Sent; access.Returns && *sum < most {
			*sum += j.Predict(access, most-*sum)
		}
	}
	return min(all, 1+max(moved[0], moved[1])/seatBytes)
}

// Predict returns the size of an access's reply, or at least enough.
func (j *Judge) Predict(access *Access, enough int64) int64 {
	reply := func(used accounting.Usage, names int64) int64 {
		if access.KeysOnly {
			return names + used.Keys*recordBytes
		}
		return used.Bytes + used.Keys*recordBytes
	}
	keys, maxKeys := opSpan(access.Key, access.End), int64(math.MaxInt64)
	if access.Limit > 0 {
		maxKeys = access.Limit
	}
	return reply(j.ledger.Index().Measure(keys.start, keys.end, maxKeys, func(used accounting.Usage, names int64) bool {
		return reply(used, names) >= enough
	}))
}
