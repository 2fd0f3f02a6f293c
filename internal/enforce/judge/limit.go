package judge

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// limit is one thing that a group can run out of. Each counts in a unit of its
// own. The judge adds up what the puts of a branch ask, taking the worse side of
// a nested Txn, and keeps the sum over the admitted writes for each group.
type limit interface {
	// hard reports whether the limit is in hard mode for a. If so, a write is
	// checked before it goes. If not, its breach is counted when the watch shows it.
	hard(j *Judge, a *account) bool
	// weigh returns what one put of the given class asks in a.
	weigh(j *Judge, p *put, a *account, class keyspace.Class) int64
	// check says what stands between a demand and etcd: an error, which is final,
	// or a need. held is what the group's admitted writes have asked, leaving out
	// those of unknown outcome.
	check(j *Judge, d *demand, asked, held int64) (Need, error)
	// breach returns the refusal that a demand earns in a group that holds used,
	// with no other write under way. Warn mode and Preview ask this.
	breach(j *Judge, d *demand, used usage, asked int64) *Refusal
	// record is told what a revision wrote in a, whoever sent it.
	record(j *Judge, a *account, s *applying)
}

// The places in limits. The first to refuse a demand is the one that is named.
const (
	bytesLimit = iota
	keysLimit
	rateLimit
	bytesShareLimit
	keysShareLimit
	brakeLimit
	paceLimit
	headroomLimit
	limitCount
)

var limits = [limitCount]limit{
	bytesLimit: maxBytes, keysLimit: maxKeys, rateLimit: writeRate{},
	bytesShareLimit: share{maxBytes}, keysShareLimit: share{maxKeys},
	brakeLimit: brake{}, paceLimit: pace{}, headroomLimit: headroom{},
}

// amounts has one figure for each limit.
type amounts [limitCount]int64

// ofRule is what the limits that a rule sets have in common.
type ofRule struct{}

func (ofRule) hard(_ *Judge, a *account) bool { return a.hard() }

// memory is what limits remember of a group.
type memory struct {
	bucket      bucket
	earmarks    earmarks
	seats       seats
	pacing      pacing
	unconfirmed tally
}

// blank reports whether the group can be forgotten without gaining by it.
func (a *account) blank(j *Judge) bool {
	return a.bucket.full(a.limits.Rate, j.now) && len(a.pacing.waiting) == 0 && a.seats.taken == 0 && !j.awaitsSample(a)
}
