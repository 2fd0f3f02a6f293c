package brake

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// The trickle holds this part of what is left of the file, and refills in paceSpan.
// Even if it is drained all the time, the file thus lasts for hours.
const tricklePart = 16

func (b *Brake) trickleSize() int64 { return max(0, b.rest()) / tricklePart }

// trickles reports whether c may pass although it is blamed, because the brake never
// shuts completely. taking is what the rest of its write takes from the trickle.
//
// A quiet client needs a lock or a lease in a full etcd too. And etcd counts its
// free pages only at a commit, so with no write at all it would look full for ever.
// The trickle is therefore a second, tiny room, for small writes once the real one
// is gone. It is shared by the same rule, which lets the quiet go first.
func (b *Brake) trickles(c *claim, why blame, room, taking int64) bool {
	size := b.trickleSize()
	left := size - b.trickled - taking - c.footprint
	switch {
	case c.grant:
		s := b.sources[c.Group]
		return left >= 0 && (s == nil || s.granted.total(b.period()) <= left)
	case why.Reason == Stale:
		return false
	case b.database.Compacted > 0 && b.suspect() && b.unconfirmedBytes() == 0 && left >= size/2 && b.mayBeFreed(c):
		return true // nobody else makes the commit that may show free pages
	case c.Size > keyspace.MaxLeasedSize || room >= size:
		return false
	}
	weight := b.takenBy(c.Group).sum()
	if t := b.takings; t != nil {
		_, exists := b.ledger.Group(c.Group)
		if all, g := t.crowds[crowdName{newborns, true}], t.groups[c.Group]; all != nil && (!exists || g != nil && g.newborn) {
			weight = max(weight, t.scaled(all.taken).sum()) // or each invented name would be quiet
		}
	}
	return weight <= left
}
