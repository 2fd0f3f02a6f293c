package accounting

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Move takes a ledger from one set of namespace labels to the next.
//
// Counting a new ledger would visit every key, for a change that concerns one
// namespace in thousands. A Move visits only the keys of the namespaces that
// change groups. Even those may be too many to visit while writes wait, so it
// works on a clone and sums what each group gains or loses. The ledger then has
// only those sums to add, and the keys that were written meanwhile.
//
// History stays with the group that wrote it, until etcd compacts it. The ledger
// does not know which namespace an old revision came from.
type Move struct {
	From, To *keyspace.Rules
	Shifts   []keyspace.Shift

	index   *Index // nil if no key changes groups
	sums    map[place]*effect
	matches keyspace.Matches
}

// place is one resource type in one group.
type place struct {
	group, resource string
	inner           bool
}

// NewMove takes over index, a clone of the ledger's. from and to differ only in
// their labels. It calls step after each key that it visits.
func NewMove(from, to *keyspace.Rules, index *Index, step func()) *Move {
	m := &Move{From: from, To: to, Shifts: from.Shifts(to), sums: map[place]*effect{}}
	var namespaces []string
	for _, shift := range m.Shifts {
		if shift.Moves() {
			namespaces = append(namespaces, shift.Namespace)
		}
	}
	if len(namespaces) == 0 {
		return m
	}
	m.index = index
	slices.Sort(namespaces)
	for key, entry := range index.InNamespaces(to.LabelledRoots(), slices.Compact(namespaces)) {
		m.count(key, transition{now: entry.Size})
		step()
	}
	return m
}

// Adopt takes over a later clone of the index, recounting only what differs.
func (m *Move) Adopt(index *Index) {
	if m.index == nil {
		return
	}
	for c := range Diff(m.index, index) {
		old, _ := m.index.Get(c.Key)
		m.count(c.Key, transition{was: old.Size, now: c.Size})
	}
	m.index = index
}

// count takes a key out of its old groups and into its new ones. For a key that
// stays where it is, the two cancel.
func (m *Move) count(key []byte, t transition) {
	m.countUnder(m.From, key, transition{was: t.now, now: t.was}.effect(key))
	m.countUnder(m.To, key, t.effect(key))
}

func (m *Move) countUnder(rules *keyspace.Rules, key []byte, e effect) {
	add := func(group, resource []byte, inner bool) {
		sum := m.sums[place{string(group), string(resource), inner}]
		if sum == nil {
			sum = new(effect)
			m.sums[place{string(group), string(resource), inner}] = sum
		}
		sum.usage, sum.footprint = sum.usage.Add(e.usage), sum.footprint+e.footprint
	}
	matches := rules.Match(key, &m.matches)
	if len(matches) == 0 {
		add(rules.PseudoGroup(key, &m.matches).Group, nil, false)
	}
	for i, match := range matches {
		add(match.Group, match.Object.Resource, i != keyspace.Innermost(matches))
	}
}

// Move carries out m, which is then spent. The ledger must have been counted
// under rules that make the same groups as m.From.
func (l *Ledger) Move(m *Move) {
	m.Adopt(l.index)
	for at, sum := range m.sums {
		if *sum == (effect{}) {
			continue
		}
		if keyspace.IsPseudoGroup(at.group) {
			l.ungrouped = l.ungrouped.Add(sum.usage)
		}
		sum.inner = at.inner
		l.countIn([]byte(at.group), []byte(at.resource), sum)
	}
	l.rules = m.To
}
