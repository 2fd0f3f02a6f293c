package judge

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// limit is one thing that a group can run out of. Each counts in a unit of its
// own. The judge adds up what the puts of a branch ask, taking the worse side of
// a nested Txn, and keeps the sum over the admitted writes for each group.
type limit interface {
	// weigh returns what one put of the given class asks.
	weigh(p *put, class keyspace.Class) int64
	// check says what stands between a demand and etcd: an error, which is final,
	// or a need. held is what the group's admitted writes have asked, leaving out
	// those of unknown outcome.
	check(j *Judge, d *demand, asked, held int64) (Need, error)
	// breach returns the refusal that a demand earns in a group that holds used,
	// with no other write under way. Warn mode and Preview ask this.
	breach(j *Judge, d *demand, used usage, asked int64) *Refusal
	// record is told of the bytes that a revision wrote, whoever sent them.
	record(j *Judge, a *account, written int64)
}

// limits lists them all. The first to refuse a demand is the one that is named.
var limits = [...]limit{maxBytes, maxKeys, writeRate{}, share{maxBytes}, share{maxKeys}}

// amounts has one figure for each of limits.
type amounts [5]int64

// memory is what limits remember of a group.
type memory struct {
	bucket bucket
}

// blank reports whether the group can be forgotten without gaining by it.
func (a *account) blank(j *Judge) bool { return a.bucket.full(a.limits.Rate, j.now) }
