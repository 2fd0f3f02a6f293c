package brake

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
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
	// Writes come fast once this part of the room is unconfirmed. A lone burst waits
	// from a quarter on, so the samples have time to confirm it before it must.
	busyPart = 16
)

// samples is what etcd's members last said of their files.
type samples struct {
	database  accounting.Database
	sampledAt time.Time
	members   map[string]*member
	noSpace   bool
	// unexplained is the bytes in use that the ledger knew nothing of: leases, history from
	// before a scan, pages that are partly empty, and those that are free but not counted so.
	unexplained int64
	wanted      bool // a write waits for the next sample, or was refused on the last
}

// member is what one member's last figures are compared with.
type member struct {
	size, inUse int64     // when the last compaction had freed the most
	latest      int64     // its size
	asked       time.Time // of its newest figures
	silent      time.Time // since when it has given no newer ones
}

// WantsSample reports whether etcd's members should be sampled now.
func (b *Brake) WantsSample() bool {
	pause, level, unconfirmed := idlePause, b.level(0), b.unconfirmedBytes()
	switch {
	case b.known && (b.wanted || unconfirmed > max(0, min(level.Room, b.gap)/busyPart)):
		pause = busyPause
	case level.Tight, b.Hard() && (!b.known || slices.ContainsFunc(b.database.Members, func(m accounting.Member) bool { return m.Old })):
		pause = tightPause
	}
	return b.Now.Sub(b.sampledAt) >= pause
}

// Sampled gives the result of a sample, once the ledger knows of its compaction.
// It reports whether a write has waited for it.
func (b *Brake) Sampled(db accounting.Database) (awaited bool) {
	compacted := db.Compacted != b.database.Compacted
	b.copies.cut(b.ledger.Revision() + 1)
	b.copies.compact(db.Compacted)
	members := make(map[string]*member, len(db.Members))
	for _, m := range db.Members {
		last := cmp.Or(b.members[m.Name], &member{size: math.MaxInt64})
		if m.Size > last.latest {
			b.absorbed = absorbed{}
		}
		if last.latest = m.Size; compacted || m.InUse < last.inUse || m.Size < last.size || last.size == 0 {
			last.size, last.inUse = m.Size, m.InUse
		}
		if last.silent = cmp.Or(last.silent, b.Now); m.Asked.After(last.asked) {
			last.asked, last.silent = m.Asked, time.Time{}
		}
		members[m.Name] = last
	}
	awaited = b.wanted
	b.samples = samples{database: db, sampledAt: b.Now, members: members, noSpace: slices.Contains(db.Alarms, "NOSPACE")}
	b.confirm(b.measure())
	b.keepPromises()
	if b.reviewTakings(compacted); compacted {
		b.recount = recount{recountCommits, b.generation}
	}
	return awaited
}
