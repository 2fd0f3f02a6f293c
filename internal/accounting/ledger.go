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

	// groups holds every fixed group, and every other one that has a key.
	groups    map[string]*group
	total     Usage
	ungrouped Usage
	matches   keyspace.Matches
}

type group struct {
	name      string
	usage     Usage
	fixed     bool
	resources []Resource // by name; none is empty
}

// Resource is one Kubernetes resource type's part of a group.
type Resource struct {
	Name string // as keys spell it, not escaped
	Usage
}

// NewLedger takes over index, which holds etcd's keys at revision.
func NewLedger(rules *keyspace.Rules, index *Index, revision int64) *Ledger {
	return NewLedgerInSteps(rules, index, revision, func() {})
}

// NewLedgerInSteps is NewLedger, and calls step after each key.
func NewLedgerInSteps(rules *keyspace.Rules, index *Index, revision int64, step func()) *Ledger {
	l := &Ledger{rules: rules, index: index, revision: revision, groups: map[string]*group{}}
	for _, name := range rules.Fixed() {
		l.groups[name] = &group{name: name, fixed: true}
	}
	for key, entry := range index.Range(nil, nil) {
		l.count(key, entry.Usage())
		step()
	}
	return l
}

// Revision returns the etcd revision that the ledger describes.
func (l *Ledger) Revision() int64 { return l.revision }

// Index returns the ledger's own index, to read or to clone.
func (l *Ledger) Index() *Index { return l.index }

// Totals returns the usage of all keys, and of those in no group.
func (l *Ledger) Totals() (all, ungrouped Usage) { return l.total, l.ungrouped }

// Reach says that every change up to revision has been applied.
func (l *Ledger) Reach(revision int64) { l.revision = max(l.revision, revision) }

// Apply records one event of the watch and returns the entry it replaced. The
// revision stays, since more events may belong to it.
func (l *Ledger) Apply(c Change) (old Entry) {
	var now Entry
	if c.Deleted {
		old, _ = l.index.Delete(c.Key)
	} else {
		old, _ = l.index.Set(c.Key, c.Entry)
		now = c.Entry
	}
	l.count(c.Key, now.Usage().Sub(old.Usage()))
	return old
}

// Adopt takes over a later clone of the index, recounting only what differs.
func (l *Ledger) Adopt(index *Index, revision int64) {
	for c := range Diff(l.index, index) {
		old, _ := l.index.Get(c.Key)
		l.count(c.Key, c.Usage().Sub(old.Usage()))
	}
	l.index, l.revision = index, revision
}

// Group returns a group's usage, and whether the group exists.
func (l *Ledger) Group(name string) (Usage, bool) {
	if g := l.groups[name]; g != nil {
		return g.usage, true
	}
	return Usage{}, false
}

// GroupCount returns the number of groups.
func (l *Ledger) GroupCount() int { return len(l.groups) }

// Groups yields every group's name and usage, in no order.
func (l *Ledger) Groups() iter.Seq2[string, Usage] {
	return func(yield func(string, Usage) bool) {
		for name, g := range l.groups {
			if !yield(name, g.usage) {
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

func (l *Ledger) count(key []byte, delta Usage) {
	if delta == (Usage{}) {
		return
	}
	l.total = l.total.Add(delta)
	matches := l.rules.Match(key, &l.matches)
	if len(matches) == 0 {
		l.ungrouped = l.ungrouped.Add(delta)
	}
	for _, m := range matches {
		g := l.groups[string(m.Group)]
		if g == nil {
			g = &group{name: string(m.Group)}
			l.groups[g.name] = g
		}
		g.usage = g.usage.Add(delta)
		if len(m.Object.Resource) > 0 {
			g.countResource(m.Object.Resource, delta)
		}
		if g.usage.Keys == 0 && !g.fixed {
			delete(l.groups, g.name)
		}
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
