package enforce

import (
	"maps"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// Policy returns the rules and overrides in force. Its maps must not be changed.
func (e *Enforcer) Policy() (p keyspace.Policy) {
	e.with(func(j *judge.Judge) { p = j.Policy() })
	return p
}

// SetRules puts new rules in force, with existing keys counted. It blocks while
// it regroups the ledger; writes go on under the old rules meanwhile. The labels
// of the namespaces stay as they are.
func (e *Enforcer) SetRules(rules *keyspace.Rules, stored map[string]keyspace.Settings, allWarn bool) {
	e.regrouping.Lock()
	defer e.regrouping.Unlock()
	rules = rules.WithLabels(e.Policy().Rules.Labels())
	var regrouped *accounting.Ledger
	if !rules.SameGroups(e.Policy().Rules) {
		index, revision := e.cloneIndex()
		regrouped = accounting.NewLedgerInSteps(rules, index, revision, new(nap.Worker).Step)
		// Each pass is shorter than the last, and leaves less to do under the lock.
		for range 3 {
			regrouped.Adopt(e.cloneIndex())
		}
	}
	e.withWhole(func(j *judge.Judge) {
		p := j.Policy()
		p.Rules, p.Stored, p.AllWarn = rules, maps.Clone(stored), allWarn
		j.SetPolicy(p, regrouped)
		// Before the ledger is built, it is the stored rules that arrive, as at every start.
		if regrouped != nil && j.Health().Built {
			e.activity.Regrouped()
			e.observeRules(rules)
		}
	})
}

// SetQuotas replaces the limits that come from ResourceQuotas, by group name.
func (e *Enforcer) SetQuotas(quotas map[string]keyspace.NamespaceQuota) {
	quotas = maps.Clone(quotas)
	e.with(func(j *judge.Judge) {
		if p := j.Policy(); !maps.Equal(quotas, p.Quotas) {
			p.Quotas = quotas
			j.SetPolicy(p, nil)
		}
	})
}

// SetStalePolicy chooses what happens to growth while the ledger is stale.
func (e *Enforcer) SetStalePolicy(p StalePolicy) {
	e.with(func(j *judge.Judge) {
		if j.Policy().WatchOnly {
			p = Allow
		}
		j.SetStalePolicy(p)
	})
}

// SetReplicas says how many proxies share the etcd, or 0 if that is not known.
func (e *Enforcer) SetReplicas(n int) { e.with(func(j *judge.Judge) { j.SetReplicas(n) }) }

func (e *Enforcer) cloneIndex() (index *accounting.Index, revision int64) {
	e.with(func(j *judge.Judge) { index, revision = j.Ledger().Index().Clone(), j.Ledger().Revision() })
	return index, revision
}
