package brake

import (
	"math"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

const (
	// The room ends at this part of the quota. The rest is for what may not be
	// refused, which the pace makes last.
	roomEndsAt = 0.9
	// No write may take the file past this part. The rest is for what the brake
	// never sees: deletes, and etcd's own records and list of free pages.
	fullAt = 0.97
	// etcd splits a leaf only once it has more records than this, however large.
	leafRecords = 4
)

// margins is how far etcd's file is from each line, in bytes. Each is the least
// over the members, since any one of them raises the alarm for all.
type margins struct {
	known bool // there are figures to decide on

	untilTight, untilRoomEnds, untilFull, untilQuota int64 // that may come into use
	untilLarge                                       int64 // that a growing file may grow before it is tight
	untilCopied                                      int64 // the same, for what a compaction copies
	gap                                              int64 // that the file may grow at all
	singlePages, runs                                int64 // the gap, with the free pages that spaceFor counts on
	mostlyFree                                       bool  // and not growing, so a write is likely to find free pages
	quota, inUse                                     int64 // the least and the most

	// found is the part of the quota that was in use when the brake first found etcd
	// tight, in millionths. The room reaches at least halfway from there to the quota,
	// so that an etcd which runs nearly full goes on working when the brake is turned on.
	found int64
}

const million = 1_000_000

func part(whole int64, fraction float64) int64 { return int64(float64(whole) * fraction) }

// review follows any change but a sample.
func (b *Brake) review() {
	b.measure()
	b.keepPromises()
	b.reviewTakings(false)
}

// counts reports whether a member's figures are there to go by.
func (b *Brake) counts(m accounting.Member) bool {
	silent := b.members[m.Name].silent
	return m.Quota > 0 && !m.Asked.IsZero() && (silent.IsZero() || b.sampledAt.Sub(silent) <= maxSilence)
}

// find follows etcd's level until the brake has to hold it.
func (b *Brake) find() {
	var level int64
	for _, m := range b.database.Members {
		if b.counts(m) {
			level = max(level, int64(million*float64(m.InUse+b.ledger.Contents().Tombstones)/float64(m.Quota)))
		}
	}
	if level > 0 && !b.stale && !b.noSpace && (b.found == 0 || !b.Hard() || level < part(million, b.settings.TightAt)) {
		b.found = level
	}
}

// measure works out the margins, and returns when the oldest of the answers that
// they rest on was asked for.
func (b *Brake) measure() (asked time.Time) {
	const far = math.MaxInt64 / 2
	b.find()
	f := margins{false, far, far, far, far, far, far, far, far, far, false, far, 0, b.found}
	tightAt := b.settings.TightAt
	roomEnds := max(roomEndsAt, (1+max(tightAt, float64(b.found)/million))/2)
	for _, m := range b.database.Members {
		if !b.counts(m) {
			continue
		}
		// A distant member is late for every sample, yet its file counts as much as any.
		if b.sampledAt.Sub(m.Asked) <= maxFigureAge && (asked.IsZero() || m.Asked.Before(asked)) {
			asked = m.Asked
		}
		// A file that is nearly there keeps half of what it has left.
		untilFull := func(bytes int64) int64 { return max(part(m.Quota, fullAt)-bytes, (m.Quota-bytes)/2) }
		growing, large, gap, free := m.Size > b.members[m.Name].size, part(m.Quota, max(roomEndsAt, tightAt)), untilFull(m.Size), m.Size-m.InUse
		if f.singlePages = min(f.singlePages, gap+free/2); growing {
			f.untilLarge, f.runs = min(f.untilLarge, large-m.Size), min(f.runs, gap)
		} else {
			f.runs = min(f.runs, gap+max(0, free-m.InUse))
		}
		if gap < f.gap {
			f.gap, f.mostlyFree = gap, !growing && free > m.InUse
		}
		f.untilCopied = min(f.untilCopied, large-m.InUse)
		f.untilTight = min(f.untilTight, part(m.Quota, tightAt)-m.InUse)
		f.untilRoomEnds = min(f.untilRoomEnds, part(m.Quota, roomEnds)-m.InUse)
		f.untilFull, f.untilQuota = min(f.untilFull, untilFull(m.InUse)), min(f.untilQuota, m.Quota-m.InUse)
		f.quota, f.inUse, f.known = min(f.quota, m.Quota), max(f.inUse, m.InUse), true
	}
	all := b.ledger.Contents().Weight
	b.margins, b.unexplained = f, max(0, f.inUse-all.Live-all.History)
	return asked
}

// suspect reports whether much of what is in use can be neither keys nor history.
func (b *Brake) suspect() bool {
	return b.unexplained > b.inUse/4 && b.ledger.Contents().HistoryComplete
}

// Level is how full etcd is.
type Level struct {
	Tight bool
	// Fragmented says that etcd is tight only by its file: that is large and growing,
	// or would be after what the next compaction copies.
	Fragmented bool
	Room       int64 // 0 unless a quota is known
}

// level returns the level as it applies to a write of that cost.
func (b *Brake) level(cost int64) Level {
	if !b.known {
		return Level{}
	}
	tombstones, copies, promised := b.ledger.Contents().Tombstones, b.copies.bytes(), b.promises.unspent
	l := Level{Tight: b.untilTight <= tombstones+promised, Room: min(b.untilRoomEnds-tombstones, b.untilFull-copies) - promised}
	if b.untilLarge < b.reach(cost) || copies > 0 && b.untilCopied < promised+copies+2*b.Replicas*cost {
		l.Tight, l.Fragmented, l.Room = true, !l.Tight, min(l.Room, b.gap)
	}
	return l
}

// reach returns how far writes of that cost, one from each proxy, may extend
// the file, with the last leaf that their commit copies.
func (b *Brake) reach(cost int64) int64 {
	if b.mostlyFree || cost == 0 {
		return cost
	}
	others := min(cost, b.largest.total(b.period()))
	return cost*(b.Replicas+leafRecords-1) + others*(b.Proxies(cost)-b.Replicas)
}
