package judge

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// A member's figures count until it has been silent for this long.
	maxSilence = 10 * time.Second
	// Nothing is refused on figures that are older than this.
	maxFigureAge = 2 * time.Second

	// The pauses between samples: while etcd has room, while it is tight or does
	// not answer, and while writes come fast for the room that is left.
	idlePause  = 10 * time.Second
	tightPause = time.Second
	busyPause  = 100 * time.Millisecond
)

// file is what the samples say of etcd's file. Each figure is the worst over the
// members, since any one of them raises the alarm for all.
type file struct {
	database  accounting.Database
	sampledAt time.Time
	wanted    bool // a write waits for the next sample, or was refused on the last
	known     bool // there are figures to decide on

	untilTight, untilTop, untilFull int64 // bytes in use that may be added, tombstones aside
	untilLarge                      int64 // bytes that a growing file may grow before it is tight
	untilCopied                     int64 // the same, for what a compaction copies
	gap                             int64 // bytes that the file may grow at all
	mostlyFree                      bool  // and not growing, so a write is likely to find free pages

	members map[string]*memberFile
	copies  copies
	doubt   doubt

	unconfirmed tally
	generations
	pacing []*account // with writes that wait for their turn
	paced  time.Time  // when the pace was last shared out
}

// memberFile is what one member's last figures are compared with.
type memberFile struct {
	size, inUse int64     // when the last compaction had freed the most
	asked       time.Time // of its newest figures
	silent      time.Time // since when it has given no newer ones
}

// Brake is how full etcd is.
type Brake struct {
	Database   accounting.Database
	Tight      bool
	Fragmented bool  // it is tight only because its file is large and growing
	Room       int64 // 0 unless a quota is known
}

// Brake returns how full etcd is.
func (j *Judge) Brake() Brake {
	if !j.file.known {
		return Brake{Database: j.file.database}
	}
	b := j.brakeFor(0)
	b.Database, b.Room = j.file.database, max(b.Room, 0)
	return b
}

// brakeFor returns the brake as it applies to a write of that cost.
func (j *Judge) brakeFor(cost int64) Brake {
	// Deletes always pass, so the tombstones that they will need are as good as written.
	f, tombstones, copies := &j.file, j.ledger.Contents().Tombstones, j.file.copies.bytes()
	b := Brake{Tight: f.untilTight <= tombstones, Room: min(f.untilTop-tombstones, f.untilFull-copies)}
	// Bytes in use are not enough to go by: large values need pages that lie side
	// by side, so the file can grow while much of it is free.
	if f.untilLarge < j.reach(cost) || copies > 0 && f.untilCopied < copies+2*int64(j.replicas)*cost {
		b.Tight, b.Fragmented, b.Room = true, !b.Tight, min(b.Room, f.gap)
	}
	return b
}

// reach returns how far writes of that cost, one from each replica, may extend
// the file. Each commit also copies the last leaf, with up to four records.
func (j *Judge) reach(cost int64) int64 {
	if j.file.mostlyFree {
		return cost
	}
	return cost * int64(j.replicas+3)
}

// WantsSample reports whether etcd's members should be sampled now.
func (j *Judge) WantsSample() bool {
	f, pause := &j.file, idlePause
	if f.known {
		b := j.brakeFor(0)
		switch unconfirmed := j.unconfirmed() * int64(j.replicas); {
		case f.wanted || unconfirmed > 0 && unconfirmed > min(b.Room, f.gap)/16:
			pause = busyPause
		case b.Tight || slices.ContainsFunc(f.database.Members, func(m accounting.Member) bool { return m.Old && j.braking() }):
			pause = tightPause
		}
	} else if j.braking() {
		pause = tightPause
	}
	return j.now.Sub(f.sampledAt) >= pause
}

// Sampled gives the result of a sample.
func (j *Judge) Sampled(db accounting.Database) {
	f := &j.file
	compacted := db.Compacted != f.database.Compacted
	j.ledger.Compact(db.Compacted)
	f.copies.cut(j.ledger.Revision() + 1)
	f.copies.compact(db.Compacted)
	members := make(map[string]*memberFile, len(db.Members))
	for _, m := range db.Members {
		last := cmp.Or(f.members[m.Name], &memberFile{size: math.MaxInt64})
		if compacted || m.InUse < last.inUse || m.Size < last.size || last.size == 0 {
			last.size, last.inUse = m.Size, m.InUse
		}
		if last.silent = cmp.Or(last.silent, j.now); m.Asked.After(last.asked) {
			last.asked, last.silent = m.Asked, time.Time{}
		}
		members[m.Name] = last
	}
	f.members = members
	f.database, f.sampledAt = db, j.now
	if asked := j.weighFile(); !asked.IsZero() {
		j.confirm(asked)
	}

	j.ready.Upheaval, f.wanted = j.ready.Upheaval || f.wanted, false

	if compacted {
		j.beginDoubt()
	}
}

func part(quota int64, fraction float64) int64 { return int64(float64(quota) * fraction) }

// weighFile works out the figures, and returns when the oldest of the answers
// that they rest on was asked for.
func (j *Judge) weighFile() (asked time.Time) {
	f, tightAt := &j.file, j.policy.Brake().TightAt
	const far = math.MaxInt64
	f.known, f.untilTight, f.untilTop, f.untilFull, f.untilLarge, f.untilCopied, f.gap = false, far, far, far, far, far, far
	for _, m := range f.database.Members {
		last := f.members[m.Name]
		if m.Quota == 0 || m.Asked.IsZero() || !last.silent.IsZero() && f.sampledAt.Sub(last.silent) > maxSilence {
			continue
		}
		// A distant member is late for every sample, yet its file counts as much as any.
		if f.sampledAt.Sub(m.Asked) <= maxFigureAge && (asked.IsZero() || m.Asked.Before(asked)) {
			asked = m.Asked
		}
		growing, large := m.Size > last.size, part(m.Quota, max(0.9, tightAt))
		if growing {
			f.untilLarge = min(f.untilLarge, large-m.Size)
		}
		f.untilCopied = min(f.untilCopied, large-m.InUse)
		// A file that is already past 97% keeps half of what it has left.
		if gap := max(part(m.Quota, 0.97)-m.Size, (m.Quota-m.Size)/2); gap < f.gap {
			f.gap, f.mostlyFree = gap, !growing && m.InUse < m.Size/2
		}
		f.untilTight = min(f.untilTight, part(m.Quota, tightAt)-m.InUse)
		f.untilTop = min(f.untilTop, part(m.Quota, max(0.9, (1+tightAt)/2))-m.InUse)
		f.untilFull = min(f.untilFull, max(part(m.Quota, 0.97)-m.InUse, (m.Quota-m.InUse)/2))
		f.known = true
	}
	return asked
}

// braking reports whether the brake is in hard mode.
func (j *Judge) braking() bool { return j.policy.Brake().Mode == keyspace.Hard }

// holdsBack reports whether the brake has figures, and something to prevent.
// Under NOSPACE, etcd's own answer is the one that a client should get.
func (f *file) holdsBack() bool { return f.known && !slices.Contains(f.database.Alarms, "NOSPACE") }

// waitForSample makes d's write wait for new figures. One that may be refused
// gives up when it is late.
func (j *Judge) waitForSample(d *demand) (Need, error) {
	if j.file.wanted = true; d.ticket().late && d.asks[brakeLimit] > 0 {
		return Nothing, &Unavailable{Group: d.account.name, Reason: "etcd is filling fast, and earlier writes have yet to show in its size"}
	}
	return Turn, nil
}
