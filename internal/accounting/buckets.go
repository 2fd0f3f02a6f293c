package accounting

import (
	"cmp"
	"math/bits"
	"slices"
)

// A compaction may name any revision, so history is exact only with a remnant
// for every event. That would grow without bound in an etcd that nobody
// compacts. Fixed buckets of revisions would be bounded, but inexact even in a
// quiet etcd.
//
// So the ledger keeps a remnant for every event until it has remnantLimit of
// them. It then joins each group's remnants into buckets of revisions, as narrow
// as will halve their number. A joined remnant bears its newest revision and is
// freed whole. History is therefore never counted too low, and too high only by
// a group's part of the one bucket that the compact revision falls in.
//
// Joining leaves a group one remnant of each kind, and there are four, so groups
// must be bounded too. Those with a key are bounded by the index. Of those that
// hold only history, the heaviest emptiedGroups stay, and the history of the
// rest becomes unattributed.
//
// A remnant takes 40 bytes. That makes 5 MiB, or 320 bytes a group if more than
// 16,384 groups have keys.
const (
	emptiedGroups    = 1 << 14
	remnantsPerGroup = 8
)

func (l *Ledger) remnantLimit() int { return remnantsPerGroup * max(l.occupied, emptiedGroups) }

// mark is where a pass over the remnants last met a group's remnant of one kind.
type mark struct {
	pass uint32
	at   int32
}

func (r *remnant) mark() *mark {
	var tombstones, inner int
	if r.tombstones {
		tombstones = 1
	}
	if r.inner {
		inner = 1
	}
	return &r.group.marks[tombstones][inner]
}

func (l *Ledger) boundHistory() {
	limit := l.remnantLimit()
	if l.history.Len() < limit {
		return
	}
	l.forgetLightest()
	l.join(l.bucketBits(limit / 2))
}

func (l *Ledger) forgetLightest() {
	if len(l.groups)-l.occupied <= emptiedGroups {
		return
	}
	var emptied []*group
	for _, g := range l.groups {
		if g.usage.Keys == 0 && !g.fixed {
			emptied = append(emptied, g)
		}
	}
	if len(emptied) <= emptiedGroups {
		return
	}
	// Names break ties, so that the same events always give the same ledger.
	slices.SortFunc(emptied, func(a, b *group) int {
		if order := cmp.Compare(b.history.footprint, a.history.footprint); order != 0 {
			return order
		}
		return cmp.Compare(a.name, b.name)
	})
	for _, g := range emptied[emptiedGroups:] {
		g.forgotten = true
	}
	l.discard(func(r *remnant) bool { return r.group.forgotten })
}

// bucketBits returns the least n for which buckets of 2^n revisions leave at
// most target remnants. Two revisions share such a bucket if they differ only
// in their last n bits.
func (l *Ledger) bucketBits(target int) int {
	all := l.history.remnants
	var joins [65]int // by the least n at which a remnant joins the one before it
	l.pass++
	for i := range all {
		m := all[i].mark()
		if m.pass == l.pass {
			joins[bits.Len64(uint64(all[i].revision^all[m.at].revision))]++
		}
		*m = mark{l.pass, int32(i)}
	}
	left, widest := len(all), 0
	for n, count := range joins {
		if left -= count; count > 0 {
			widest = n
		}
		if left <= target {
			break
		}
	}
	return widest
}

// join goes from the newest remnant to the oldest, so that a joined one has the
// revision and the place of its newest part.
func (l *Ledger) join(bucketBits int) {
	joined := make([]remnant, 0, l.history.Len())
	l.pass++
	for _, r := range slices.Backward(l.history.remnants) {
		if m := r.mark(); m.pass == l.pass && joined[m.at].revision>>bucketBits == r.revision>>bucketBits {
			joined[m.at].add(r.mass)
		} else {
			*m = mark{l.pass, int32(len(joined))}
			joined = append(joined, r)
		}
	}
	slices.Reverse(joined)
	l.history.remnants, l.history.lineage = joined, new(owner)
}
