package brake

import (
	"cmp"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Brake weighs writes against etcd's file. It is not safe for concurrent use.
type Brake struct {
	Inputs
	samples
	margins
	unconfirmed
	copies  copies
	recount recount
	pace    pace
	sources map[string]*source
}

// Inputs is what the brake reads. Its owner keeps them current.
type Inputs struct {
	Now      time.Time
	Ledger   *accounting.Ledger
	Stale    bool // the ledger is
	Replicas int64
	Settings keyspace.Database // Configure sets them
}

// source is what the brake remembers of a group, or of a connection that grants leases.
type source struct {
	underWay int64 // the cost of its admitted writes
	seen     tally
	queue
}

// Write is all that one request may put, or a lease grant.
type Write struct {
	Puts  []Put
	Grant bool

	turns map[string]*turn // by group
}

// Put is one key's part in a Write.
type Put struct {
	Key    string
	Group  string // the one that it is weighed in
	Cost   int64  // the most that it adds to the file
	Grows  bool
	Unborn bool // the group does not exist
	Spared bool // it may not be refused

	source *source // while it is admitted
}

// Answer is what should happen to a write.
type Answer uint8

// The answers. Of several, the one that is listed last counts.
const (
	Go     Answer = iota
	Wait          // ask again after the next sample
	Pace          // call Queue, and ask again when Tick says so
	Refuse        // unless the cause's figures are Old
)

// Verdict is an answer, and unless that is Go, its cause.
type Verdict struct {
	Answer
	Cause *Cause
}

// New returns a Brake that has no figures, and so holds nobody back.
func New() *Brake { return &Brake{Inputs: Inputs{Replicas: 1}, sources: map[string]*source{}} }

// Configure puts settings in force.
func (b *Brake) Configure(settings keyspace.Database) {
	b.Settings = settings
	b.measure()
}

func (b *Brake) hard() bool { return b.Settings.Mode == keyspace.Hard }

// Weigh says what hard mode does with w now. It may reorder w's puts.
func (b *Brake) Weigh(w *Write) (v Verdict) {
	// Under NOSPACE, etcd's own answer is the one that a client should get.
	if !b.known || b.noSpace {
		return v
	}
	slices.SortStableFunc(w.Puts, func(a, b Put) int { return cmp.Compare(a.Group, b.Group) })
	for rest := w.Puts; len(rest) > 0; {
		p := rest[0]
		for rest = rest[1:]; len(rest) > 0 && rest[0].Group == p.Group; rest = rest[1:] {
			p.Cost, p.Grows, p.Spared = p.Cost+rest[0].Cost, p.Grows || rest[0].Grows, p.Spared && rest[0].Spared
		}
		if answer, reason := b.weigh(w, &p); answer > v.Answer {
			v = Verdict{answer, b.cause(reason, &p)}
		}
	}
	b.wanted = b.wanted || v.Answer != Go && b.hard() // the next sample may let go
	return v
}

// weigh answers for the sum of w's puts in one group.
func (b *Brake) weigh(w *Write, p *Put) (Answer, Reason) {
	level, fits := b.level(p.Cost), b.reach(p.Cost) <= b.gap
	// The write counts too, so that no single one takes the room from everyone.
	heavy := level.Tight && (w.Grant || b.Stale || p.Unborn || b.Weight(p.Group, p.Grows)+2*b.Replicas*p.Cost > level.Room)
	paced := heavy && (p.Spared || b.Stale)
	switch {
	case paced && !w.paid(p.Group) && b.Stale:
		return Pace, Stale
	case paced && !w.paid(p.Group):
		return Pace, Heavy
	case paced && w.Grant:
		return Go, 0
	case p.Spared || b.Stale || fits && !heavy:
	case !fits || b.recount.commits == 0:
		return Refuse, Heavy
	case b.unconfirmedBytes() > 0:
		return Wait, Recount
	}
	own := b.ownBytes(p.Group)
	switch {
	case !fits:
		return Wait, TooLarge
	case b.couldOverflow(p.Cost, own), !paced && b.takesTheRoom(p.Cost, own, level.Room):
		return Wait, Burst
	}
	return Go, 0
}

// Weight returns what a write of the group is held to: its history, and its live
// data too if the write adds to that.
func (b *Brake) Weight(group string, grows bool) int64 {
	w, _ := b.Ledger.Weight(group)
	if grows {
		return w.History + w.Live
	}
	return w.History
}

// Admit says that w goes to etcd. Unless it is a grant, End must follow.
func (b *Brake) Admit(w *Write) {
	w.leaveQueues()
	for i := range w.Puts {
		p := &w.Puts[i]
		if s := b.source(p.Group); w.Grant { // no watch will show it
			s.seen.add(b.generation, p.Cost)
			b.seen.add(b.generation, p.Cost)
		} else {
			p.source, s.underWay, b.underWay = s, s.underWay+p.Cost, b.underWay+p.Cost
		}
	}
}

// End says that the watch has shown w, or is not expected to. It may be repeated.
func (b *Brake) End(w *Write) {
	w.leaveQueues()
	for _, p := range w.Puts {
		if p.source != nil {
			p.source.underWay, b.underWay = p.source.underWay-p.Cost, b.underWay-p.Cost
		}
	}
	w.Puts = nil
}

// Applied follows each change that the ledger takes from the watch. recent is false
// for what is replayed after a restart.
func (b *Brake) Applied(c accounting.Change, old accounting.Entry, groups []keyspace.Match, recent bool) {
	if b.copies.apply(c, old); c.Deleted || !recent {
		return
	}
	cost := accounting.Cost(c.Size)
	b.seen.add(b.generation, cost)
	for _, m := range groups {
		s := b.sources[string(m.Group)]
		if s == nil {
			s = b.source(string(m.Group))
		}
		s.seen.add(b.generation, cost)
	}
}

// SetLedger follows a scan or a change of rules.
func (b *Brake) SetLedger(next *accounting.Ledger) {
	if b.Ledger != nil && next.Revision() < b.Ledger.Revision() { // etcd was restored
		b.copies = copies{}
	}
	b.Ledger = next
}

func (b *Brake) source(name string) *source {
	s := b.sources[name]
	if s == nil {
		s = new(source)
		b.sources[name] = s
	}
	return s
}

// sweepAtOnce is how many sources one Tick looks at.
const sweepAtOnce = 2048

// Tick shares out the pace, and reports whether some write's turn has come. Call
// it several times a second.
func (b *Brake) Tick() (due bool) {
	// Clients can invent sources. A walk of a map starts at random, so in time each is looked at.
	left := sweepAtOnce
	for name, s := range b.sources {
		// If no samples come, what they would confirm must not be remembered for ever.
		unconfirmed := s.seen.total(b.generation) > 0 && b.Now.Sub(b.began) < 2*idlePause
		if s.underWay == 0 && len(s.waiting) == 0 && !unconfirmed && b.Now.Sub(s.wentFree) >= paceSpan {
			delete(b.sources, name)
		}
		if left--; left == 0 {
			break
		}
	}
	return b.sharePace()
}
