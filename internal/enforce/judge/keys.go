package judge

import (
	"fmt"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// maxKeys limits the number of a group's keys, and so never blocks an update.
var maxKeys = &space{
	setting: "max_keys",
	of:      func(u usage) int64 { return u.Keys },
	limit:   func(l *keyspace.Limits) int64 { return l.MaxKeys },
	reserve: reserveOfKeys,
	step:    1,
	format: func(n int64) string {
		if n == 1 {
			return "1 key"
		}
		return fmt.Sprintf("%d keys", n)
	},
	remedy: "delete",
}

// reserveOfKeys is a tenth of the limit, rounded up. It opens whole, since a third
// may be less than a key. Each client that waits for a lock has a key, so however
// low the limit, a plain rule's reserve has room for a few.
func reserveOfKeys(l *keyspace.Limits, _ int64, _ bool) int64 {
	const leastLeased = 16
	tenth := addCapped(max(l.MaxKeys, 0), 9) / 10
	if l.ForLeased {
		return max(tenth, leastLeased)
	}
	return tenth
}
