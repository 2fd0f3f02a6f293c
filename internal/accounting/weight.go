package accounting

import "iter"

// Weight is the part of etcd's file that a group takes, overhead included.
type Weight struct{ Live, History int64 }

// Holding is everything that a group, a pseudo-group or all keys have in etcd.
type Holding struct {
	Usage
	HistoryBytes int64 // keys and values alone, like Usage
	Weight       Weight
}

// Contents is what the ledger knows of all that etcd's file holds.
type Contents struct {
	Holding
	UngroupedHistoryBytes int64
	// Tombstones is what deleting every live key would add to the file.
	Tombstones int64
	// HistoryComplete is false while etcd may hold history from before a scan,
	// which no figure here includes.
	HistoryComplete bool
}

func (g *group) holding() Holding {
	return Holding{g.usage, g.history.bytes, Weight{g.footprint, g.history.footprint}}
}

// OwnWeight returns the weight of the keys whose innermost group or pseudo-group
// this is, and whether it exists.
func (l *Ledger) OwnWeight(name string) (Weight, bool) {
	if g := l.groups[name]; g != nil {
		return Weight{g.footprint - g.inner.Live, g.history.footprint - g.inner.History}, true
	}
	return Weight{}, false
}

// Holding returns what a group or pseudo-group holds, and whether it exists.
func (l *Ledger) Holding(name string) (Holding, bool) {
	if g := l.groups[name]; g != nil {
		return g.holding(), true
	}
	return Holding{}, false
}

// Holdings yields every group and pseudo-group, in no order.
func (l *Ledger) Holdings() iter.Seq2[string, Holding] {
	return func(yield func(string, Holding) bool) {
		for name, g := range l.groups {
			if !yield(name, g.holding()) {
				return
			}
		}
	}
}

// Contents returns the sums over all keys.
func (l *Ledger) Contents() Contents {
	return Contents{
		Holding: l.all.holding(), UngroupedHistoryBytes: l.ungroupedHistory, Tombstones: l.tombstones,
		// An empty etcd is at revision 1.
		HistoryComplete: l.history.Since <= max(l.history.Compacted, 1),
	}
}
