package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Parts of a member's quota.
const (
	// nearly, times Goal.TightAt, is in use when compaction begins.
	nearly = 0.85
	// A file this large needs defragmenting, and that pays if worthwhile of it is free.
	large      = 0.8
	worthwhile = 0.1
	// A file that grows back within regrowthTime uses its free pages again and again.
	// It is left alone up to this size, unless etcd is tight.
	regrown = 0.9
	// A file this large has no room. etcd raises the alarm for a write that would
	// not fit, so the file that caused it is usually just under its quota.
	full = 0.95
)

const regrowthTime = time.Hour

// catchUpTime is how long a member may take to be healthy after a defragmentation.
const catchUpTime = time.Minute

// etcd counts its free pages only at a commit, and under NOSPACE nobody makes one.
// Pages that come free late, when a backup lets go of them or a member has caught
// up, would never show. So the last compaction is settled again this often.
const recountInterval = 10 * time.Second

// Goal is what a reclaimer may do, and how much it should.
type Goal struct {
	UpTo    int64   // the newest revision that it may compact to
	Keep    string  // the setting that spares the later ones, to quote in reasons; empty if none does
	TightAt float64 // the part of the quota in use at which etcd is tight
	Tight   bool    // the brake finds it so, which may be before that
	Live    int64   // about what the live keys take in a defragmented file; 0 if unknown

	// Once is an operator's command: compact to UpTo and defragment every member,
	// needed or not. Otherwise only what is needed is done.
	Once bool
	// Unsafe allows a defragmentation on any version of etcd.
	Unsafe bool
}

// Planner remembers what one reclaimer has done, so that it does not repeat itself.
type Planner struct {
	settled int64                // the compact revision that the sizes are known to show
	counted time.Time            // when they were made to
	unseen  map[uint64]int64     // what a member's file held beyond Goal.Live, during this alarm
	done    map[uint64]time.Time // when it last defragmented each member
	rests   map[Action]rest
	due     moment    // the member whose turn it awaits, and since when
	began   time.Time // when its last defragmentation did
	slow    bool      // one has taken longer than shortPause
	paused  moment    // the member that was last seen to be defragmented
}

type moment struct {
	member uint64
	at     time.Time
}

// New returns a Planner that has done nothing yet.
func New() *Planner {
	return &Planner{done: map[uint64]time.Time{}, unseen: map[uint64]int64{}, rests: map[Action]rest{}}
}

// Next returns the next step. Unless it is a Wait, Did must follow.
func (p *Planner) Next(e Etcd, g Goal) Step {
	if m, found := find(e.Members, func(m Member) bool { return m.Defragmenting }); found {
		p.paused = moment{m.ID, e.Ended}
	}
	if halt, found := p.Halt(e, g); found {
		p.due = moment{}
		return halt
	}
	if !e.NoSpace {
		clear(p.unseen)
	}
	defragment, due := p.Defragmentation(e, g)
	possible := due && defragment.Action == Defragment
	if !possible || p.due.member != defragment.Member.ID {
		p.due = moment{}
	}
	// A turn is short, so a compaction that has become due meanwhile must not take it.
	if by, ok := inTurn(e, defragment.Member); ok && !p.due.at.IsZero() && (g.Once || e.Began.Sub(p.due.at) >= notice) {
		defragment.By = by
		return p.sparingLeases(e, defragment)
	}
	if compact, found := p.compaction(e, g); found {
		return p.unlessResting(compact, e.Ended)
	}
	switch {
	case possible:
		return p.awaitTurn(e, defragment.Member)
	case e.NoSpace && !slices.ContainsFunc(e.Members, func(m Member) bool { return !p.hasRoom(m, g) }):
		return p.unlessResting(Step{Action: Disarm}, e.Ended)
	case due:
		return defragment
	case e.NoSpace && !g.Once && e.Compacted > 0 && e.Ended.Sub(p.counted) >= recountInterval:
		return p.unlessResting(Step{Action: Settle, Revision: e.Compacted}, e.Ended)
	}
	return p.outcome(e, g)
}

// Did records how a step ended. size is the member's file after a defragmentation.
func (p *Planner) Did(s Step, size int64, err error, now time.Time) {
	m := s.Member
	if s.Action == Defragment {
		p.due, p.paused, p.slow = moment{}, moment{m.ID, now}, p.slow || now.Sub(p.began) > shortPause
	}
	switch {
	case err != nil:
		p.rest(s.Action, now, "the last attempt failed: "+keyspace.Escape([]byte(err.Error())))
	case s.Action == Compact || s.Action == Settle:
		p.settled, p.counted = s.Revision, now
	case s.Action == Disarm:
		p.rest(Disarm, now, "the NOSPACE alarm came back soon after it was disarmed")
	case s.Action == Defragment:
		if s.live > 0 {
			p.unseen[m.ID] = size - s.live
		}
		if p.done[m.ID] = now; m.reaches(m.Size-m.InUse, 1-full) && size > (m.Size+m.InUse)/2 {
			p.rest(Defragment, now, "defragmenting member "+m.Printable()+" did not free what it should have")
		}
	}
}

// Halt returns why nothing at all may be done, if that is so.
func (p *Planner) Halt(e Etcd, g Goal) (Step, bool) {
	voters := e.Voters()
	switch {
	case len(voters) == 0:
		return Because(Unreachable, Member{}, "etcd's members cannot be listed: %s", keyspace.Escape([]byte(e.Problem))), true
	case e.Corrupt:
		return Because(Corrupt, Member{}, "etcd has raised its CORRUPT alarm, which freeing space does not mend"), true
	case !slices.ContainsFunc(voters, Member.Healthy):
		return p.unhealthy(e, voters[0], "nothing can be done without a quorum"), true
	}
	if m, found := find(e.Members, func(m Member) bool { return m.Healthy() && m.Quota == 0 }); found && !g.Once {
		return Because(NoQuota, m, "the quota of member %s is not known; set database.quota to the size that its file must stay under", m.Printable()), true
	}
	return Step{}, false
}

// compaction drops the older half of what it may at each step, so that as much
// history stays as fits. It drops all of that if etcd is tight already, or if
// another step would spare less than is young anyway.
func (p *Planner) compaction(e Etcd, g Goal) (Step, bool) {
	_, near := fullest(e, nearly*g.TightAt)
	_, tight := fullest(e, g.TightAt)
	needed := near || g.Tight || g.Once
	old := g.UpTo - max(e.Compacted, 1) // an empty etcd is at revision 1
	switch {
	case !needed:
	case e.Compacted > 0 && e.Compacted != p.settled:
		return Step{Action: Settle, Revision: e.Compacted}, true
	case old <= 0:
	case tight || g.Tight || g.Once || old <= e.Revision-g.UpTo:
		return Step{Action: Compact, Revision: g.UpTo}, true
	default:
		return Step{Action: Compact, Revision: g.UpTo - old/2}, true
	}
	return Step{}, false
}

// Defragmentation reports whether a member is due. The step defragments the
// first of them, or says what stands in the way.
func (p *Planner) Defragmentation(e Etcd, g Goal) (s Step, due bool) {
	if e.hasHistory() {
		g.Live = 0
	}
	members := slices.DeleteFunc(e.Voters(), func(m Member) bool {
		if g.Once {
			return !p.done[m.ID].IsZero()
		}
		needed := max(large, g.TightAt)
		if e.Ended.Sub(p.done[m.ID]) < regrowthTime && !g.Tight {
			needed = max(needed, regrown)
		}
		pays := m.reaches(m.Size-m.InUse, worthwhile) || e.NoSpace && m.reaches(m.Size, full) && !m.reaches(p.packed(m, g), full-0.01)
		return !pays || !m.reaches(m.Size, needed)
	})
	if len(members) == 0 {
		return Step{}, false
	}
	if m, found := find(e.Voters(), func(m Member) bool { return !m.Healthy() }); found {
		return p.unhealthy(e, m, "no member is defragmented until all that vote are healthy"), true
	}
	if m, found := find(members, func(m Member) bool { return !m.Version.defragmentsSafely() }); found && !g.Unsafe {
		return Because(UnsafeVersion, m, "member %s runs etcd %s, which a defragmentation can corrupt; upgrade etcd to at least %s, "+
			"or save a snapshot and run quotaproxy reclaim --unsafe-defragment", m.Printable(), keyspace.Escape([]byte(m.Version)), safeVersions), true
	}
	s = Step{Action: Defragment, Member: members[0], live: g.Live}
	if g.Once {
		return s, true
	}
	return p.unlessResting(s, e.Ended), true
}

// packed returns about how large m's file is after a defragmentation. A page counts
// as in use while it holds anything, so deletes here and there may free none, and
// only the keys' own sizes show the gain. They leave out some things, such as
// leases. One vain defragmentation tells how much, which rules out a second.
func (p *Planner) packed(m Member, g Goal) int64 {
	if g.Live == 0 {
		return m.InUse
	}
	return min(m.InUse, g.Live+p.unseen[m.ID])
}

func (p *Planner) awaitTurn(e Etcd, m Member) Step {
	p.due = moment{m.ID, cmp.Or(p.due.at, e.Ended)}
	if e.Ended.Sub(p.due.at) > missedTurns*turnLength*time.Duration(len(e.Voters())) {
		return Because(Unhealthy, m, "member %s keeps missing its turn to be defragmented, since the members take over %s to answer", m.Printable(), turnLength/2)
	}
	return Because(AwaitingTurn, m, "member %s is defragmented at its next turn", m.Printable())
}

// hasRoom reports whether m is known not to raise the alarm again at once. If a
// command has made a file as small as it gets, its operator may need even the last
// of the room: Kubernetes deletes a pod by a put.
func (p *Planner) hasRoom(m Member, g Goal) bool {
	limit := full
	if g.Once && !p.done[m.ID].IsZero() {
		limit = 1
	}
	return m.Learner && m.NotStarted || m.Healthy() && !m.reaches(m.Size, limit)
}

// fullest returns the member with the most in use, if that is at least part of its quota.
func fullest(e Etcd, part float64) (most Member, found bool) {
	for _, m := range e.Members {
		if m.reaches(m.InUse, part) {
			most, found, part = m, true, float64(m.InUse)/float64(m.Quota)
		}
	}
	return most, found
}
