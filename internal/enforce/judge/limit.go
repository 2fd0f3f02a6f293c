package judge

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// limit is one of the five checks that a rule's settings make of a write. The list
// is closed, and is not a way to add features: the brake and the seats are not in
// it. What the five share is arithmetic. Each counts in a unit of its own, and the
// judge adds up what the puts of a branch ask, taking the worse side of a nested
// Txn, and keeps the sum over the admitted writes for each group.
type limit interface {
	// weigh returns what one put of the given class asks.
	weigh(p *put, class keyspace.Class) int64
	// check says what stands between a demand in a hard group and etcd: an error,
	// which is final, or a need. held is what the group's admitted writes have asked,
	// leaving out those of unknown outcome.
	check(j *Judge, d *demand, asked, held int64) (Need, error)
	// breach returns the refusal that a demand earns in a group that holds used,
	// with no other write under way. Warn mode and Preview ask this.
	breach(j *Judge, d *demand, used usage, asked int64) *Refusal
}

// The places in limits. The first to refuse a demand is the one that is named.
const (
	bytesLimit = iota
	keysLimit
	rateLimit
	bytesShareLimit
	keysShareLimit
	limitCount
)

var limits = [limitCount]limit{
	bytesLimit: maxBytes, keysLimit: maxKeys, rateLimit: writeRate{},
	bytesShareLimit: share{maxBytes}, keysShareLimit: share{maxKeys},
}

// amounts has one figure for each limit.
type amounts [limitCount]int64
