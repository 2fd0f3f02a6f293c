package accounting

import (
	"cmp"
	"iter"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Ledger is an Index with the totals of the groups that rules make of it. It is
// not safe for concurrent use.
type Ledger struct {
	rules    *keyspace.Rules
	index    *Index
	revision int64

	// groups holds every fixed group, and every other group or pseudo-group that
	// has a key or history.
	groups       map[string]*group
	occupied     int // how many of them have a key
	pseudoGroups int
	all          group // every key, once

	ungrouped        Usage
	ungroupedHistory int64
	tombstones       int64 // the cost of one for each live key

	history History // its Revision is not kept up
	pass    uint32  // over the remnants; see mark
	matches keyspace.Matches
}

type group struct {
	name      string // never changes, so a History may read it
	usage     Usage
	footprint int64      // of the live keys
	history   mass       // the sum of its remnants
	inner     Weight     // the part of those two that is of keys in a narrower group
	resources []Resource // by name; none is empty
	marks     [2][2]mark

	fixed, pseudo bool
	forgotten     bool // its history is about to be discarded
}

// Resource is one Kubernetes resource type's part of a group.
type Resource struct {
	Name string // as keys spell it, not escaped
	Usage
}

// NewLedger takes over index, which holds etcd's keys at revision. It knows of
// no history before that, unless it inherits some.
func NewLedger(rules *keyspace.Rules, index *Index, revision int64) *Ledger {
	return NewLedgerInSteps(rules, index, revision, func() {})
}

// NewLedgerInSteps is NewLedger, and calls step after each key.
func NewLedgerInSteps(rules *keyspace.Rules, index *Index, revision int64, step func()) *Ledger {
	l := &Ledger{rules: rules, index: index, revision: revision, groups: map[string]*group{}}
	l.all.fixed, l.history = true, History{Since: revision, lineage: new(owner)}
	for _, name := range rules.Fixed() {
		l.addGroup(name).fixed = true
	}
	for key, entry := range index.Range(nil, nil) {
		l.count(key, transition{now: entry.Size})
		step()
	}
	return l
}

// Revision returns the etcd revision that the ledger describes.
func (l *Ledger) Revision() int64 { return l.revision }

// Index returns the ledger's own index, to read or to clone.
func (l *Ledger) Index() *Index { return l.index }

// Rules returns the rules that the ledger's groups are of.
func (l *Ledger) Rules() *keyspace.Rules { return l.rules }

// Totals returns the usage of all keys, and of those in no group.
func (l *Ledger) Totals() (all, ungrouped Usage) { return l.all.usage, l.ungrouped }

// Reach says that every change up to revision has been applied.
func (l *Ledger) Reach(revision int64) { l.revision = max(l.revision, revision) }

// Apply records one event of the watch and returns the entry it replaced. The
// revision stays, since more events may belong to it.
func (l *Ledger) Apply(c Change) (old Entry) {
	t := transition{event: true, revision: c.ModRevision}
	if c.Deleted {
		old, _ = l.index.Delete(c.Key)
	} else {
		old, _ = l.index.Set(c.Key, c.Entry)
		t.now = c.Size
	}
	t.was = old.Size
	l.count(c.Key, t)
	l.boundHistory()
	return old
}

// Adopt takes over a later clone of the index, recounting only what differs.
// It adds no history.
func (l *Ledger) Adopt(index *Index, revision int64) {
	for c := range Diff(l.index, index) {
		old, _ := l.index.Get(c.Key)
		l.count(c.Key, transition{was: old.Size, now: c.Size})
	}
	l.index, l.revision, l.history.Since = index, revision, revision
}

// Group returns a group's usage, and whether the group exists. One that holds
// only history does.
func (l *Ledger) Group(name string) (Usage, bool) {
	if g := l.groups[name]; g != nil {
		return g.usage, true
	}
	return Usage{}, false
}

// GroupCount returns the number of groups.
func (l *Ledger) GroupCount() int { return len(l.groups) - l.pseudoGroups }

// Groups yields every group's name and usage, in no order. It leaves out
// pseudo-groups.
func (l *Ledger) Groups() iter.Seq2[string, Usage] {
	return func(yield func(string, Usage) bool) {
		for name, g := range l.groups {
			if !g.pseudo && !yield(name, g.usage) {
				return
			}
		}
	}
}

// Resources splits a Kubernetes group by resource type, largest first.
func (l *Ledger) Resources(name string) []Resource {
	g := l.groups[name]
	if g == nil {
		return nil
	}
	resources := slices.Clone(g.resources)
	slices.SortStableFunc(resources, func(a, b Resource) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return resources
}

// transition is one key's change of size. A size of 0 is an absent key.
type transition struct {
	was, now int64
	event    bool  // it came from the watch, and leaves history
	revision int64 // of the event
}

// effect is what a transition does to each group that its key is in.
type effect struct {
	usage              Usage
	footprint          int64
	revision           int64
	version, tombstone mass // left as history
	inner              bool // the key is in a narrower group too
}

func (t transition) effect(key []byte) effect {
	e := effect{usage: Entry{Size: t.now}.Usage().Sub(Entry{Size: t.was}.Usage()), revision: t.revision}
	if t.now > 0 {
		e.footprint = Footprint(t.now)
	}
	if t.was > 0 {
		version := mass{t.was, Footprint(t.was)}
		e.footprint -= version.footprint
		if t.event {
			e.version = version
		}
		if t.event && t.now == 0 {
			e.tombstone = mass{int64(len(key)), TombstoneCost(len(key))}
		}
	}
	return e
}

func (l *Ledger) count(key []byte, t transition) {
	e := t.effect(key)
	if e.usage.Keys != 0 {
		l.tombstones += e.usage.Keys * TombstoneCost(len(key))
	}
	l.affect(&l.all, &e)
	matches := l.rules.Match(key, &l.matches)
	if len(matches) == 0 {
		l.ungrouped = l.ungrouped.Add(e.usage)
		l.countIn(l.rules.PseudoGroup(key, &l.matches).Group, nil, &e)
	}
	innermost := keyspace.Innermost(matches)
	for i, m := range matches {
		e.inner = i != innermost
		l.countIn(m.Group, m.Object.Resource, &e)
	}
}

func (l *Ledger) countIn(name, resource []byte, e *effect) {
	g := l.groups[string(name)]
	if g == nil {
		g = l.addGroup(string(name))
	}
	l.occupied += int(min(g.usage.Keys+e.usage.Keys, 1) - min(g.usage.Keys, 1))
	l.affect(g, e)
	if len(resource) > 0 && e.usage != (Usage{}) {
		g.countResource(resource, e.usage)
	}
	l.dropIfEmpty(g)
}

func (l *Ledger) affect(g *group, e *effect) {
	g.usage, g.footprint = g.usage.Add(e.usage), g.footprint+e.footprint
	if e.inner {
		g.inner.Live += e.footprint
	}
	l.remember(remnant{g, e.revision, false, e.inner, e.version})
	l.remember(remnant{g, e.revision, true, e.inner, e.tombstone})
}

func (l *Ledger) addGroup(name string) *group {
	g := &group{name: name, pseudo: keyspace.IsPseudoGroup(name)}
	if l.groups[name] = g; g.pseudo {
		l.pseudoGroups++
	}
	return g
}

func (l *Ledger) dropIfEmpty(g *group) {
	if g.usage.Keys > 0 || g.history.footprint > 0 || g.fixed {
		return
	}
	if delete(l.groups, g.name); g.pseudo {
		l.pseudoGroups--
	}
}

func (g *group) countResource(name []byte, delta Usage) {
	low, high := 0, len(g.resources)
	for low < high {
		if mid := (low + high) / 2; g.resources[mid].Name < string(name) {
			low = mid + 1
		} else {
			high = mid
		}
	}
	if low == len(g.resources) || g.resources[low].Name != string(name) {
		g.resources = slices.Insert(g.resources, low, Resource{Name: string(name)})
	}
	r := &g.resources[low]
	if r.Usage = r.Add(delta); r.Keys == 0 {
		g.resources = slices.Delete(g.resources, low, low+1)
	}
}
