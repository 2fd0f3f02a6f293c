package brake

import (
	"maps"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Brake weighs writes against etcd's file. It is not safe for concurrent use.
type Brake struct {
	Now      time.Time // its owner keeps this current,
	Replicas int64     // and this: how many proxies there are at least

	settings keyspace.Database
	ledger   *accounting.Ledger
	stale    bool
	matches  keyspace.Matches

	samples
	margins
	unconfirmed
	absorbed absorbed
	copies   copies
	recount  recount
	takings  *takings // nil unless etcd is tight
	promises promises
	pace     pace
	trickled int64 // what the trickle has given and not earned back
	sources  map[string]*source
	held     map[string]*Cause // the last of each group; see Held
}

// source is what the brake remembers of a group, or of a connection that grants leases.
type source struct {
	underWay int64 // the cost of its admitted writes
	seen     tally // by generation
	granted  tally // by period
	unseen   int64 // the footprint of its writes that ended while the ledger was stale
	wentFree time.Time
}

// New returns a Brake that has no figures, and so holds nobody back. The ledger is stale.
func New(ledger *accounting.Ledger, now time.Time) *Brake {
	return &Brake{
		Now: now, Replicas: 1, ledger: ledger, stale: true, promises: promises{kept: map[string]int64{}},
		pace:    pace{groups: queues{}, clusters: queues{}, connections: queues{}},
		sources: map[string]*source{}, held: map[string]*Cause{},
	}
}

// Configure follows a change of policy, and of the ledger with it if keys were regrouped.
func (b *Brake) Configure(p keyspace.Policy, ledger *accounting.Ledger) {
	b.settings, b.ledger, b.promises.asked = p.Brake(), ledger, p.Promises()
	b.review()
}

// Hard reports whether the brake is in hard mode.
func (b *Brake) Hard() bool { return b.settings.Mode == keyspace.Hard }

// SetStale says whether the ledger may lack writes.
func (b *Brake) SetStale(stale bool) {
	if b.stale = stale; !stale {
		for _, s := range b.sources {
			s.unseen = 0
		}
		b.review()
	}
}

// Admit says that w goes to etcd. Unless it is a grant, End must follow.
func (b *Brake) Admit(w *Write) {
	w.leaveQueues()
	b.trickled += w.trickles
	for i := range w.Puts {
		p := &w.Puts[i]
		s := b.source(p.Group)
		if w.Grant { // no watch will show it
			s.granted.add(b.period(), p.Cost)
			s.seen.add(b.generation, p.Cost)
			b.seen.add(b.generation, p.Cost)
			continue
		}
		p.source, s.underWay, b.underWay = s, s.underWay+p.Cost, b.underWay+p.Cost
		b.ours.add(b.period(), p.Cost)
	}
}

// End says that the watch has shown w, or is not expected to. It may be repeated.
func (b *Brake) End(w *Write, written bool) {
	w.leaveQueues()
	for _, p := range w.Puts {
		if s := p.source; s != nil {
			if s.underWay, b.underWay = s.underWay-p.Cost, b.underWay-p.Cost; written && b.stale {
				s.unseen += accounting.Footprint(p.Size)
			}
		}
	}
	w.Puts = nil
}

// Event is a change that the ledger has just taken from the watch.
type Event struct {
	accounting.Change
	Old    accounting.Entry
	Group  string // the key's innermost
	Born   bool   // the group did not exist before this revision
	Recent bool   // it is not replayed after a restart
}

// Applied follows each change from the watch.
func (b *Brake) Applied(e Event) {
	if b.copies.apply(e.Change, e.Old); e.Recent && !e.Deleted {
		cost := accounting.Cost(e.Size)
		b.seen.add(b.generation, cost)
		b.absorbed.add(e.Size, cost)
		b.everyones.add(b.period(), cost)
		b.largest.raise(b.period(), cost)
		b.source(e.Group).seen.add(b.generation, cost)
	}
	if b.takings == nil && b.nearlyTight() {
		b.takings = newTakings(nil, b.ledger)
	}
	if b.takings != nil {
		growth, history := accounting.Took(e.Change, e.Old)
		b.take(e.Key, e.Born, growth, history, e.ModRevision)
	}
}

// Scanned follows a scan, whose ledger is next, once the writes that it covers have
// ended. known says that the last ledger was one of etcd's keys too.
//
// The scan passes over revisions, but nobody must come out of it lighter. Growth
// shows in the two ledgers. The history that a group left meanwhile is at least
// what it wrote through this proxy, less its growth.
func (b *Brake) Scanned(next *accounting.Ledger, known bool) {
	last := b.ledger
	b.ledger = next
	if next.Revision() < last.Revision() { // etcd was restored
		b.copies, b.takings = copies{}, nil
	}
	if !known {
		return
	}
	// With more revisions than new keys, some were rewrites, and may lie between them.
	if added := next.Contents().Sub(last.Contents().Usage); next.Revision()-last.Revision() > added.Keys {
		b.copies.assume(added, last.Revision(), next.Revision())
	}
	for name, s := range b.sources {
		was, _ := last.OwnWeight(name)
		now, _ := next.OwnWeight(name)
		next.Impute(name, s.unseen-max(0, now.Live-was.Live))
		s.unseen = 0
	}
	if b.takings == nil {
		return
	}
	for c := range accounting.Diff(last.Index(), next.Index()) {
		old, _ := last.Index().Get(c.Key)
		groups := next.Rules().GroupsOf(c.Key, &b.matches)
		_, existed := last.Group(string(groups[keyspace.Innermost(groups)].Group))
		growth, _ := accounting.Took(c, old)
		b.take(c.Key, !existed, growth, 0, 0)
	}
}

// Saved returns what a checkpoint keeps of the brake.
func (b *Brake) Saved() accounting.Tightness {
	saved := accounting.Tightness{Promised: maps.Clone(b.promises.kept), Copies: b.copies.total}
	if b.takings != nil {
		if saved.Takings = b.takings.saved(); b.Hard() {
			saved.Found = b.found
		}
	}
	return saved
}

// Restore takes over what Saved returned, once the brake has the checkpoint's ledger.
func (b *Brake) Restore(saved accounting.Tightness) {
	maps.Copy(b.promises.kept, saved.Promised)
	b.copies.assume(saved.Copies, b.ledger.History().Compacted, b.ledger.Revision())
	if b.found = saved.Found; len(saved.Takings) > 0 {
		b.takings = newTakings(saved.Takings, b.ledger)
	}
}

func (b *Brake) source(name string) *source {
	s := b.sources[name]
	if s == nil {
		s = new(source)
		b.sources[name] = s
	}
	return s
}

const (
	sweepAtOnce = 2048    // sources that one Tick looks at
	mostUnseen  = 1 << 16 // sources that are remembered until a scan
)

// Tick shares out the pace, and reports whether some write's turn has come. Call
// it several times a second.
func (b *Brake) Tick() (due bool) {
	// Clients can invent sources. A walk of a map starts at random, so in time each is looked at.
	left := sweepAtOnce
	for name, s := range b.sources {
		// If no samples come, what they would confirm must not be remembered for ever.
		unconfirmed := s.seen.total(b.generation) > 0 && b.Now.Sub(b.began) < 2*idlePause
		if s.underWay+s.granted.total(b.period()) == 0 && (s.unseen == 0 || len(b.sources) > mostUnseen) && !unconfirmed && b.Now.Sub(s.wentFree) >= paceSpan {
			delete(b.sources, name)
		}
		if left--; left == 0 {
			break
		}
	}
	return b.sharePace()
}
