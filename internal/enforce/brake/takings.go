package brake

import (
	"cmp"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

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
	cells  map[string]*cell // by its group and its crowds, one to a line
	summed int              // how many there were when they were last summed

	groups        map[string]*grower
	growth, gains int64 // of all groups, and of those that grew
	crowds        map[crowdName]*crowd
	changed       []*crowd // since the last sample
}

type cell struct {
	accounting.Taking
	history int64   // the sum of its stretches
	group   *grower // nil for the history of groups that the ledger has forgotten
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
func newTakings(saved map[string]accounting.Taking, ledger *accounting.Ledger) *takings {
	t := &takings{cells: map[string]*cell{}, groups: map[string]*grower{}, crowds: map[crowdName]*crowd{}}
	for name, taking := range saved {
		history := taking.Compact(ledger.History().Compacted)
		group, crowds, _ := strings.Cut(name, "\n")
		_, exists := ledger.Group(group)
		switch {
		case history == 0 && taking.Growth == 0:
		case !exists && taking.Growth == 0 && strings.HasSuffix(crowds, newborns):
			// Invented names must neither fill memory nor take their history with them.
			c := t.cell("\n" + newborns)
			c.AddHistory(ledger.Revision(), history)
			t.add(c, 0, history)
		default:
			c := t.cell(name)
			c.History = taking.History
			t.add(c, taking.Growth, history)
		}
	}
	t.summed = len(t.cells)
	t.reviewCrowds(ledger)
	return t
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
	if c = new(cell); group != "" {
		c.group = cmp.Or(t.groups[group], &grower{newborn: newborn})
		t.groups[group] = c.group
	}
	t.cells[name], c.in = c, t.join(group, crowds, newborn)
	return c
}

func (t *takings) add(c *cell, growth, history int64) {
	if g := c.group; g != nil {
		t.growth, t.gains = t.growth+growth, t.gains+max(0, g.growth+growth)-max(0, g.growth)
		g.growth += growth
	}
	was := c.added()
	c.Growth, c.history = c.Growth+growth, c.history+history
	for _, m := range c.in {
		t.addTo(m, taken{c.added().growth - was.growth, c.added().history - was.history})
	}
}

// added leaves out live data that has only turned into history, or a clean-up in
// many groups would look like a flood.
func (c *cell) added() taken { return taken{max(0, c.Growth), max(0, c.history+min(0, c.Growth))} }

// scaled leaves turnover out of an amount.
func (t *takings) scaled(amount taken) taken {
	amount.growth = part(amount.growth, float64(max(0, t.growth))/float64(max(1, t.gains)))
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
	const leastSummedAgain = 4096
	switch t := b.takings; {
	case !b.known || b.stale: // neither is a reason to forget
	case !b.nearlyTight():
		b.takings = nil
	case t == nil:
		b.takings = newTakings(nil, b.ledger)
	case compacted || len(t.cells) > 2*t.summed+leastSummedAgain:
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
