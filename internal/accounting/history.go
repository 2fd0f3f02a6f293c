package accounting

import (
	"iter"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Remnant is what one revision, or one bucket of revisions, added to a group's
// history.
type Remnant struct {
	Group      string // "" for the sum over all keys
	Revision   int64  // of the newest event in it
	Tombstones bool   // otherwise it is versions that were replaced or deleted
	Inner      bool   // of keys that are in a narrower group too
	Bytes      int64
	Footprint  int64
}

// remnant is a Remnant as the ledger keeps it.
type remnant struct {
	group             *group
	revision          int64
	tombstones, inner bool
	mass
}

// mass is an amount of records, without etcd's overhead and with it.
type mass struct{ bytes, footprint int64 }

func (m *mass) add(o mass) { m.bytes, m.footprint = m.bytes+o.bytes, m.footprint+o.footprint }

// freedBy follows etcd, which keeps the tombstones of the compact revision
// itself so that a watch from there still sees the deletes. Older releases of etcd
// drop them, and are counted too high by that much.
func (r *remnant) freedBy(compacted int64) bool {
	return r.revision < compacted || r.revision == compacted && !r.tombstones
}

// History is the history that a ledger held at one revision. It never changes,
// and may be read while the ledger goes on. It counts the old versions of keys, and
// for each delete a tombstone as long as its key. The zero History knows nothing.
type History struct {
	Revision  int64
	Since     int64 // every event after this revision is in it
	Compacted int64 // etcd's compact revision

	// remnants is in the order of revisions. A ledger only appends to it, or
	// else makes a new slice and a new lineage.
	remnants []remnant
	lineage  *owner
}

// Len returns the number of remnants.
func (h History) Len() int { return len(h.remnants) }

// Extends reports whether h begins with all the remnants of earlier. It may
// say no to equal remnants that were made apart.
func (h History) Extends(earlier History) bool {
	return earlier.Len() == 0 || h.lineage == earlier.lineage && h.Len() >= earlier.Len()
}

// Remnants yields the remnants after the first skip, oldest first.
func (h History) Remnants(skip int) iter.Seq[Remnant] {
	return func(yield func(Remnant) bool) {
		for _, r := range h.remnants[skip:] {
			if !yield(Remnant{r.group.name, r.revision, r.tombstones, r.inner, r.bytes, r.footprint}) {
				return
			}
		}
	}
}

// WithRemnants returns h with other remnants, which are given oldest first.
func (h History) WithRemnants(remnants []Remnant) History {
	h.remnants, h.lineage = make([]remnant, len(remnants)), new(owner)
	groups := map[string]*group{}
	for i, r := range remnants {
		if groups[r.Group] == nil {
			groups[r.Group] = &group{name: r.Group}
		}
		h.remnants[i] = remnant{groups[r.Group], r.Revision, r.Tombstones, r.Inner, mass{r.Bytes, r.Footprint}}
	}
	return h
}

// History returns the ledger's history, without copying it.
func (l *Ledger) History() History {
	h := l.history
	h.Revision = l.revision
	return h
}

// Compact frees the history that etcd drops when it compacts to revision, which
// may be ahead of the ledger. With the revision it had last time, it is free.
func (l *Ledger) Compact(revision int64) {
	if revision == l.history.Compacted {
		return
	}
	l.history.Compacted = revision // it goes down if etcd is restored
	l.discard(func(r *remnant) bool { return r.freedBy(revision) })
}

// Inherit gives a ledger that has applied no event the history of the one it
// replaces: after a change of rules, a scan or a restart. A group keeps its
// history if the rules can still make its name. The history of other groups,
// and of any revisions between the two ledgers, is unattributed.
func (l *Ledger) Inherit(h History) {
	if h.Revision > l.revision {
		return // etcd was restored, and those events never happened
	}
	if h.Revision == l.revision {
		l.history.Since = h.Since
	}
	l.history.Compacted = h.Compacted
	l.history.remnants = make([]remnant, 0, h.Len())
	for _, r := range h.remnants {
		switch name := r.group.name; {
		case name == "":
			r.group = &l.all
		case l.groups[name] != nil:
			r.group = l.groups[name]
		case keyspace.IsPseudoGroup(name) || l.rules.Makes(name):
			r.group = l.addGroup(name)
		default:
			continue
		}
		l.remember(r)
	}
}

// Impute adds to the weight of a group's history what the ledger never saw it write.
// The history's bytes, which are exact, stay as they are.
func (l *Ledger) Impute(name string, footprint int64) {
	if g := l.groups[name]; g != nil {
		l.remember(remnant{group: g, revision: l.revision, mass: mass{footprint: footprint}})
	}
}

// remember adds to a group's history, unless etcd has already compacted it.
func (l *Ledger) remember(r remnant) {
	if r.footprint > 0 && !r.freedBy(l.history.Compacted) {
		l.history.remnants = append(l.history.remnants, r)
		l.addHistory(&r, r.mass)
	}
}

func (l *Ledger) addHistory(r *remnant, m mass) {
	g := r.group
	if g.history.add(m); r.inner {
		g.inner.History += m.footprint
	}
	if g.pseudo {
		l.ungroupedHistory += m.bytes
	}
}

// discard takes remnants out of the history, and groups that then hold nothing
// out of the ledger.
func (l *Ledger) discard(unwanted func(*remnant) bool) {
	all, count := l.history.remnants, 0
	for i := range all {
		if unwanted(&all[i]) {
			count++
		}
	}
	if count == 0 {
		return
	}
	kept := make([]remnant, 0, len(all)-count)
	for i := range all {
		if r := &all[i]; unwanted(r) {
			l.addHistory(r, mass{-r.bytes, -r.footprint})
			l.dropIfEmpty(r.group)
		} else {
			kept = append(kept, *r)
		}
	}
	l.history.remnants, l.history.lineage = kept, new(owner)
}
