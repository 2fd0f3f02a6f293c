package brake

import (
	"maps"
	"math"
	"slices"
)

const (
	// A promise keeps this many times its min_bytes of the file. The group's live
	// data, etcd's overhead and the group's history all count against that.
	promiseFactor = 2
	// All promises together may keep this part of the quota.
	promisedPart = 0.5
)

// promises is the room that is kept for groups with min_bytes.
//
// What is unspent counts as in use for everyone else, and a write that fits it is
// not weighed. A promise is given only out of room that is free, and then stays, or
// a flood could take it away. It ends if clients that go round the proxy use its room.
type promises struct {
	asked, kept map[string]int64 // min_bytes, by group
	unspent     int64            // as of the last sample, like the bytes in use
}

func (b *Brake) unspentOf(group string, minBytes int64) int64 {
	h, _ := b.ledger.Holding(group)
	return promiseFactor*minBytes - h.Weight.Live - h.Weight.History
}

// keepPromises decides which promises are kept. Until the ledger is fresh, stored
// rules may be missing, and those that were kept before a restart stay.
func (b *Brake) keepPromises() {
	p := &b.promises
	var all int64
	p.unspent = 0
	for group, kept := range p.kept {
		if !b.stale {
			kept = min(kept, p.asked[group])
		}
		p.kept[group], all, p.unspent = kept, all+kept, p.unspent+max(0, b.unspentOf(group, kept))
	}
	if b.stale || !b.known {
		return
	}
	// A compaction frees a group's history in the ledger before it shows in a sample.
	gone := p.unspent > b.untilQuota+b.unexplained
	maps.DeleteFunc(p.kept, func(group string, kept int64) bool {
		if unspent := b.unspentOf(group, kept); gone && unspent > 0 {
			all, p.unspent = all-kept, p.unspent-unspent
			return true
		}
		return kept == 0
	})
	if maps.Equal(p.kept, p.asked) {
		return
	}
	free := b.untilRoomEnds - b.ledger.Contents().Tombstones
	for _, group := range slices.Sorted(maps.Keys(p.asked)) {
		asked, kept := p.asked[group], p.kept[group]
		if asked == kept || asked-kept > part(b.quota, promisedPart)/promiseFactor-all {
			continue
		}
		if more := max(0, b.unspentOf(group, asked)) - max(0, b.unspentOf(group, kept)); more == 0 || p.unspent+more <= free {
			p.kept[group], all, p.unspent = asked, all+asked-kept, p.unspent+more
		}
	}
}

// Promised returns how much of a group's min_bytes the brake keeps.
func (b *Brake) Promised(group string) int64 {
	if !b.Hard() || !b.known {
		return 0
	}
	return b.promises.kept[group]
}

// Promises is Promised for each group that has a min_bytes.
func (b *Brake) Promises() map[string]int64 {
	all := make(map[string]int64, len(b.promises.asked))
	for group := range b.promises.asked {
		all[group] = b.Promised(group)
	}
	return all
}

// Unkept returns the groups whose promise is not kept, once the brake can tell.
func (b *Brake) Unkept() (groups []string) {
	for group, asked := range b.promises.asked {
		if b.Promised(group) < asked && !b.stale && !b.sampledAt.IsZero() {
			groups = append(groups, group)
		}
	}
	return groups
}

// promiseOf returns the most that a promise to one of key's groups has left, which
// is negative once it is spent.
func (b *Brake) promiseOf(key []byte) (unspent int64, promised bool) {
	if len(b.promises.kept) == 0 {
		return 0, false
	}
	unspent = math.MinInt64
	for _, m := range b.ledger.Rules().Match(key, &b.matches) {
		if kept := b.promises.kept[string(m.Group)]; kept > 0 {
			unspent, promised = max(unspent, b.unspentOf(string(m.Group), kept)), true
		}
	}
	return unspent, promised
}

// promiseFor is promiseOf for the least favoured of c's keys. No promise covers a
// write that would leave a compaction no space for its copies.
func (b *Brake) promiseFor(c *claim) (unspent int64, promised bool) {
	unspent = math.MaxInt64
	for _, p := range c.puts {
		left, promised := b.promiseOf([]byte(p.Key))
		if !promised {
			return 0, false
		}
		unspent = min(unspent, left)
	}
	return unspent, 2*c.whole <= b.untilFull-b.copies.bytes()
}
