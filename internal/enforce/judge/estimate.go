package judge

import (
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// EstimateLife is how long a stale ledger's figures are worth going on from.
	EstimateLife = 5 * time.Minute
	// maxCarriedKeys bounds the time that one delete takes. Its other keys stay counted.
	maxCarriedKeys = 1 << 16
)

// estimate stands in for a stale ledger: it is the ledger, with the puts and deletes
// that this proxy has carried since laid over it. It lacks what others wrote, and
// what went with a lease.
//
// It is kept by key, and not as a sum of growth. A sum would count a key once for
// each rewrite, and again when the watch shows it. Each key has its revision, so
// replies may come in any order, and the watch may overtake them.
//
// It serves only while the ledger is stale. Holds go on beside it, because they must
// cover the newest writes at the moment when the ledger turns fresh.
type estimate struct {
	changes *accounting.Index // nil while there is no estimate; a deleted key has size 0
	drift   map[string]usage  // by group: the estimate minus the ledger
	newest  int64             // the highest revision in changes

	// A ledger is found to be stale some seconds late. Holds remember the puts of that
	// time, and this the deletes.
	deletions []deletion
}

type deletion struct {
	keys     spans
	revision int64
}

// known returns the version of the key that the estimate has, or else the ledger.
func (k *heldKey) known() accounting.Entry {
	if k.estimated.ModRevision > 0 {
		return k.estimated
	}
	return k.entry
}

func (e *estimate) get(key []byte) (entry accounting.Entry, changed bool) {
	if e.changes == nil {
		return entry, false
	}
	return e.changes.Get(key)
}

// underWay returns what the admitted writes that the estimate lacks may add to it.
func (a *account) underWay() (room usage) {
	for _, k := range a.keys {
		var peak int64
		for p := k.admitted; p != nil; p = p.next {
			if !p.branch.ticket.applied {
				peak = max(peak, p.lasting())
			}
		}
		room = room.Add(growthTo(k.known().Size, peak))
	}
	return room
}

// reviseEstimate makes the estimate anew, or ends it, after a change to what it rests on.
func (j *Judge) reviseEstimate() {
	e, old := &j.estimate, j.estimate.changes
	if e.changes, e.drift, e.newest = nil, nil, 0; old != nil {
		for _, k := range j.keys {
			k.estimated = accounting.Entry{}
		}
	}
	if !j.Stale() || !j.loaded || j.whenStale == Allow || j.now.Sub(j.staleSince) >= EstimateLife {
		return
	}
	e.changes, e.drift = accounting.NewIndex(), map[string]usage{}
	if old != nil {
		for key, entry := range old.Range(nil, nil) {
			j.carry(key, entry)
		}
	}
	for _, t := range j.awaiting {
		if t.applied {
			j.carryPuts(t)
		}
	}
	for _, d := range e.deletions {
		j.carryDeletion(d)
	}
}

// ageEstimate forgets the deletions that no estimate can need, and ends an old estimate.
func (j *Judge) ageEstimate() {
	e := &j.estimate
	e.deletions = slices.DeleteFunc(e.deletions, func(d deletion) bool { return d.revision <= j.ledger.Revision() })
	if !j.Stale() {
		return
	}
	if e.deletions = nil; e.changes != nil && j.now.Sub(j.staleSince) >= EstimateLife {
		j.reviseEstimate()
		j.ready.Upheaval = true
	}
}

// carry puts a version of a key into the estimate, unless a later one is known.
func (j *Judge) carry(key []byte, entry accounting.Entry) {
	e, groups := &j.estimate, j.policy.Rules.Match(key, &j.matches)
	was, changed := e.changes.Get(key)
	if entry.ModRevision <= j.ledger.Revision() || entry.ModRevision < was.ModRevision || !j.anyHard(groups) {
		return
	}
	if !changed {
		was, _ = j.ledger.Index().Get(key)
	}
	e.changes.Set(key, entry)
	e.newest = max(e.newest, entry.ModRevision)
	e.shift(groups, entry.Usage().Sub(was.Usage()))
	if k := j.keys[string(key)]; k != nil {
		k.estimated = entry
	}
}

func (e *estimate) shift(groups []keyspace.Match, by usage) {
	for _, m := range groups {
		e.drift[string(m.Group)] = e.drift[string(m.Group)].Add(by)
	}
}

// carryPuts takes in a write that has ended. A put that may not have run is taken
// to have run if that makes its key larger, and at the latest revision known.
func (j *Judge) carryPuts(t *Ticket) {
	if j.estimate.changes == nil {
		return
	}
	revision := t.revision
	if !t.applied {
		revision = max(revision, j.estimate.newest, j.ledger.Revision()+1)
	}
	oneBranch := len(t.branches[0].puts) == 0 || len(t.branches[1].puts) == 0
	for p := range t.puts {
		if p.lasting() > 0 && t.applied && oneBranch && p.certain || p.lasting() > p.key.known().Size {
			j.carry([]byte(p.key.name), accounting.Entry{Size: p.size, ModRevision: revision, Terminating: p.value.Terminating})
		}
	}
}

// Deleted says that etcd ran a branch with these operations at revision. If the branch
// has a ticket, this goes before Committed, or a key that it spent could be put back unseen.
func (j *Judge) Deleted(ops []Op, revision int64) {
	if revision <= j.ledger.Revision() {
		return
	}
	d := deletion{revision: revision}
	for i := range ops {
		if op := &ops[i]; op.Kind == Delete {
			d.keys = append(d.keys, opSpan(op.Key, op.End))
		}
	}
	if d.keys = d.keys.merged(); j.estimate.changes != nil {
		j.carryDeletion(d)
	} else {
		j.estimate.deletions = append(j.estimate.deletions, d)
	}
}

func (j *Judge) carryDeletion(d deletion) {
	var keys [][]byte
	for _, index := range [...]*accounting.Index{j.estimate.changes, j.ledger.Index()} {
		for _, s := range d.keys {
			for key := range index.Range(s.start, s.end) {
				if len(keys) == maxCarriedKeys {
					break
				}
				keys = append(keys, key)
			}
		}
	}
	for _, key := range keys {
		// At the same revision, the Txn put the key after it had deleted it.
		if was, _ := j.estimate.changes.Get(key); was.ModRevision < d.revision {
			j.carry(key, accounting.Entry{ModRevision: d.revision})
		}
	}
}

// followLedger keeps the estimate true while the watch takes a key from old to c.
func (j *Judge) followLedger(c accounting.Change, old accounting.Entry, groups []keyspace.Match) {
	e := &j.estimate
	entry, changed := e.get(c.Key)
	switch {
	case !changed:
	case c.ModRevision <= entry.ModRevision:
		e.shift(groups, old.Usage().Sub(c.Usage()))
	default:
		e.shift(groups, old.Usage().Sub(entry.Usage()))
		e.changes.Delete(c.Key)
		if k := j.keys[string(c.Key)]; k != nil {
			k.estimated = accounting.Entry{}
		}
	}
}
