package enforce

import (
	"runtime"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
)

// applyAtOnce is how many changes Apply records before it lets writes have the
// lock. One range delete can be a million.
const applyAtOnce = 1024

// Apply records whole revisions from the watch, in order.
func (e *Enforcer) Apply(changes []accounting.Change) {
	for start := 0; start < len(changes); start += applyAtOnce {
		if start > 0 {
			runtime.Gosched()
		}
		e.with(func(j *judge.Judge) {
			now := time.Now()
			for i := start; i < min(start+applyAtOnce, len(changes)); i++ {
				c := changes[i]
				old, groups := j.Apply(c)
				e.observeChange(now, c, old, groups)
				if i+1 == len(changes) || changes[i+1].ModRevision != c.ModRevision {
					e.observeRevision(now, c.ModRevision, j.EndRevision(c.ModRevision))
				}
			}
		})
	}
	e.whole.Broadcast()
}

// Following reports that the watch is up and the ledger is of etcd's history.
func (e *Enforcer) Following() { e.with((*judge.Judge).Following) }

// Interrupted reports that the watch is down.
func (e *Enforcer) Interrupted(cause error) { e.with(func(j *judge.Judge) { j.Interrupted(cause) }) }

// Replace takes over index, a scan of etcd at revision, as the new ledger.
func (e *Enforcer) Replace(index *accounting.Index, revision int64) {
	e.regrouping.Lock()
	defer e.regrouping.Unlock()
	policy := e.Policy()
	next := accounting.NewLedger(policy.Rules, index, revision)
	full := judge.NeedFloors(next, policy)
	e.with(func(j *judge.Judge) { j.Replace(next, full) })
}

// Restore starts from a checkpoint, before the follower runs and before the
// rules first change. A nil Index restores only the floors, quotas and labels.
func (e *Enforcer) Restore(s accounting.State) {
	var ledger *accounting.Ledger
	if s.Index != nil {
		ledger = accounting.NewLedger(e.Policy().Rules.WithLabels(s.Labels), s.Index, s.Revision)
	}
	e.with(func(j *judge.Judge) { j.Restore(s, ledger) })
}

// State returns what a checkpoint keeps, and false if there is no ledger yet.
func (e *Enforcer) State() (s accounting.State, loaded bool) {
	e.withWhole(func(j *judge.Judge) { s, loaded = j.State() })
	return s, loaded
}

// Snapshot returns a clone of the ledger's index, or nil if there is none yet.
func (e *Enforcer) Snapshot() (*accounting.Index, int64) {
	if s, loaded := e.State(); loaded {
		return s.Index, s.Revision
	}
	return nil, 0
}
