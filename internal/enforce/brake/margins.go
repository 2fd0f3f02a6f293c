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

	untilTight, untilRoomEnds, untilFull int64 // that may come into use
	untilLarge                           int64 // that a growing file may grow before it is tight
	untilCopied                          int64 // the same, for what a compaction copies
	gap                                  int64 // that the file may grow at all
	mostlyFree                           bool  // and not growing, so a write is likely to find free pages
}

func part(whole int64, fraction float64) int64 { return int64(float64(whole) * fraction) }

// measure works out the margins, and returns when the oldest of the answers that
// they rest on was asked for.
func (b *Brake) measure() (asked time.Time) {
	const far = math.MaxInt64
	f, tightAt := margins{false, far, far, far, far, far, far, false}, b.Settings.TightAt
	for _, m := range b.database.Members {
		last := b.members[m.Name]
		if m.Quota == 0 || m.Asked.IsZero() || !last.silent.IsZero() && b.sampledAt.Sub(last.silent) > maxSilence {
			continue
		}
		// A distant member is late for every sample, yet its file counts as much as any.
		if b.sampledAt.Sub(m.Asked) <= maxFigureAge && (asked.IsZero() || m.Asked.Before(asked)) {
			asked = m.Asked
		}
		// A file that is nearly there keeps half of what it has left.
		untilFull := func(bytes int64) int64 { return max(part(m.Quota, fullAt)-bytes, (m.Quota-bytes)/2) }
		growing, large := m.Size > last.size, part(m.Quota, max(roomEndsAt, tightAt))
		if growing {
			f.untilLarge = min(f.untilLarge, large-m.Size)
		}
		if gap := untilFull(m.Size); gap < f.gap {
			f.gap, f.mostlyFree = gap, !growing && m.InUse < m.Size/2
		}
		f.untilCopied = min(f.untilCopied, large-m.InUse)
		f.untilTight = min(f.untilTight, part(m.Quota, tightAt)-m.InUse)
		f.untilRoomEnds = min(f.untilRoomEnds, part(m.Quota, max(roomEndsAt, (1+tightAt)/2))-m.InUse)
		f.untilFull, f.known = min(f.untilFull, untilFull(m.InUse)), true
	}
	b.margins = f
	return asked
}

// Level is how full etcd is.
type Level struct {
	Tight      bool
	Fragmented bool  // it is tight only because its file is large and growing
	Room       int64 // 0 unless a quota is known
}

// State is the Level, and the sample that it rests on.
type State struct {
	Level
	Database accounting.Database
}

// State returns how full etcd is.
func (b *Brake) State() State {
	s := State{b.level(0), b.database}
	s.Room = max(s.Room, 0)
	return s
}

// Holds reports whether the brake would hold back growth of a group that weighs w.
func (l Level) Holds(w accounting.Weight) bool { return l.Tight && w.Live+w.History > l.Room }

// level returns the level as it applies to a write of that cost.
func (b *Brake) level(cost int64) Level {
	if !b.known {
		return Level{}
	}
	tombstones, copies := b.Ledger.Contents().Tombstones, b.copies.bytes()
	l := Level{Tight: b.untilTight <= tombstones, Room: min(b.untilRoomEnds-tombstones, b.untilFull-copies)}
	if b.untilLarge < b.reach(cost) || copies > 0 && b.untilCopied < copies+2*b.Replicas*cost {
		l.Tight, l.Fragmented, l.Room = true, !l.Tight, min(l.Room, b.gap)
	}
	return l
}

// reach returns how far writes of that cost, one from each replica, may extend
// the file, with the last leaf that their commit copies.
func (b *Brake) reach(cost int64) int64 {
	if b.mostlyFree {
		return cost
	}
	return cost * (b.Replicas + leafRecords - 1)
}
