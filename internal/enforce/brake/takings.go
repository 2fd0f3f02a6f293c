package brake

import (
	"cmp"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// mostCells keeps the summing, and the copy for a checkpoint, to some milliseconds.
const mostCells = 4096

// takings is what was added to etcd's file since it became tight.
//
// A group's weight is what it took, not what it holds: its history, and its net
// growth since then. A large tenant that is quiet thus weighs nothing. Keys come
// and go in any etcd, and over months the groups that gained would look heavy,
// though etcd has not grown. So all growth is scaled to add up to etcd's own.
//
// The ledger has each group's history. Here a cell counts the keys that have the
// same group and the same crowds. All else is summed from the cells, and can be
// summed again after a compaction or a restart.
type takings struct {
	cells map[string]*cell // by its group and its crowds, one to a line

	groups        map[string]*grower
	growth, gains int64 // of all groups, and of those that grew
	unfreed       int64 // what was deleted, but takes room until it is compacted
	crowds        map[crowdName]*crowd
	changed       []*crowd // since the last sample
}

type cell struct {
	accounting.Taking
	history int64 // the sum of its stretches
	group   *grower
	in      []membership
}

type grower struct {
	growth  int64
	newborn bool
}

// taken is an amount of the file. Its growth is never negative.
type taken struct{ growth, history int64 }

func (t taken) sum() int64 { return t.growth + t.history }

// newTakings sums the saved cells, without the history that etcd has compacted.
//
// Clients can make cells without end, so only the mostCells heaviest keep their
// group. The others go on counting in their crowds, or if those are light too, at
// least among the newborns.
func newTakings(saved map[string]accounting.Taking, ledger *accounting.Ledger) *takings {
	t := &takings{cells: map[string]*cell{}, groups: map[string]*grower{}, crowds: map[crowdName]*crowd{}}
	type entry struct {
		name string
		cell
	}
	entries := make([]*entry, 0, len(saved))
	for name, taking := range saved {
		if history := taking.Compact(ledger.History().Compacted); history > 0 || taking.Growth != 0 {
			entries = append(entries, &entry{name, cell{Taking: taking, history: history}})
		}
	}
	size := func(e *entry) int64 { return max(e.Growth, -e.Growth) + e.history }
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Or(cmp.Compare(size(b), size(a)), cmp.Compare(a.name, b.name)) })
	for i, e := range entries {
		if i >= mostCells {
			e.name = t.nameless(e.name)
		}
		c := t.cell(e.name)
		if c.history == 0 {
			c.History = e.History
		} else if e.history > 0 {
			c.AddHistory(ledger.Revision(), e.history)
		}
		t.add(c, e.Growth, e.history)
	}
	t.reviewCrowds(ledger)
	return t
}

// nameless returns the name of the cell that a light one is folded into.
func (t *takings) nameless(name string) string {
	crowds := name[strings.IndexByte(name+"\n", '\n'):]
	switch {
	case t.cells[crowds] != nil || len(t.cells) < mostCells+mostCells/4:
		return crowds
	case strings.HasSuffix(crowds, newborns):
		return "\n" + newborns
	}
	return ""
}

func (t *takings) saved() map[string]accounting.Taking {
	saved := make(map[string]accounting.Taking, len(t.cells))
	for name, c := range t.cells {
		saved[name] = c.Taking
	}
	return saved
}

func (t *takings) cell(name string) *cell {
	c := t.cells[name]
	if c != nil {
		return c
	}
	names := strings.Split(name, "\n")
	group, crowds := names[0], names[1:]
	newborn := slices.Contains(crowds, newborns)
	c = &cell{group: cmp.Or(t.groups[group], &grower{newborn: newborn}), in: t.join(group, crowds, newborn)}
	t.cells[name], t.groups[group] = c, c.group
	return c
}

func (t *takings) add(c *cell, growth, history int64) {
	g, was := c.group, c.added()
	t.growth, t.gains = t.growth+growth, t.gains+max(0, g.growth+growth)-max(0, g.growth)
	g.growth, c.Growth, c.history = g.growth+growth, c.Growth+growth, c.history+history
	t.unfreed += history - (c.added().history - was.history)
	for _, m := range c.in {
		t.addTo(m, taken{c.added().growth - was.growth, c.added().history - was.history})
	}
}

// added leaves out live data that has only turned into history, or a clean-up in
// many groups would look like a flood.
func (c *cell) added() taken { return taken{max(0, c.Growth), max(0, c.history+min(0, c.Growth))} }

// scaled leaves turnover out of an amount.
func (t *takings) scaled(amount taken) taken {
	amount.growth = part(amount.growth, min(1, float64(max(0, t.growth+t.unfreed))/float64(max(1, t.gains))))
	return amount
}

// take records what a change of key added. born says that its group is new.
func (b *Brake) take(key []byte, born bool, growth, history, revision int64) {
	if unspent, promised := b.promiseOf(key); promised && unspent >= 0 {
		return
	}
	t := b.takings
	c := t.cell(strings.Join(b.placeOf(key, born), "\n"))
	if t.add(c, growth, history); history > 0 {
		c.AddHistory(revision, history)
	}
}

// placeOf returns the group of key, and then its crowds from the narrowest on.
func (b *Brake) placeOf(key []byte, born bool) []string {
	names, rules := make([]string, 1, 4), b.ledger.Rules()
	if root, object := rules.Locate(key, &b.matches); root != nil {
		names = append(names, keyspace.Escape(key[:len(root)+len(object.Resource)])+"/")
	}
	groups := rules.GroupsOf(key, &b.matches)
	slices.SortStableFunc(groups, func(a, b keyspace.Match) int { return cmp.Compare(b.Depth, a.Depth) })
	names[0] = string(groups[0].Group)
	for _, m := range groups[1:] {
		names = append(names, string(m.Group))
	}
	if g := b.takings.groups[names[0]]; g != nil && g.newborn || g == nil && born {
		names = append(names, newborns)
	}
	return names
}

// takenBy returns a group's weight.
func (b *Brake) takenBy(group string) taken { return b.takings.takenBy(group, b.ledger) }

func (t *takings) takenBy(group string, ledger *accounting.Ledger) taken {
	own, _ := ledger.OwnWeight(group)
	if t == nil || t.groups[group] == nil {
		return taken{history: own.History}
	}
	return t.scaled(taken{max(0, t.groups[group].growth), own.History})
}

// reviewTakings follows a sample.
func (b *Brake) reviewTakings(compacted bool) {
	switch t := b.takings; {
	case !b.known || b.stale: // neither is a reason to forget
	case !b.nearlyTight():
		b.takings = nil
	case t == nil:
		b.takings = newTakings(nil, b.ledger)
	case compacted || len(t.cells) > 2*mostCells:
		b.takings = newTakings(t.saved(), b.ledger)
	default:
		t.reviewCrowds(b.ledger)
	}
}

// nearlyTight reports whether etcd is tight, or will be once the samples show all
// writes. Otherwise a burst would have taken much before anything was counted.
func (b *Brake) nearlyTight() bool {
	held := b.ledger.Contents()
	ahead := held.Weight.Live + held.Weight.History + b.unexplained - b.inUse
	return b.known && (b.level(0).Tight || b.untilTight <= held.Tombstones+b.promises.unspent+ahead)
}
