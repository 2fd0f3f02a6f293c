package enforce

import (
	"maps"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/pace"
)

// Policy returns the rules and overrides in force. Its maps must not be changed.
func (e *Enforcer) Policy() keyspace.Policy {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.policy
}

// SetRules puts new rules in force, with existing keys counted. It blocks while
// it regroups the ledger; writes go on under the old rules meanwhile.
func (e *Enforcer) SetRules(rules *keyspace.Rules, stored map[string]keyspace.Settings, allWarn bool) {
	e.rebuilding.Lock()
	defer e.rebuilding.Unlock()
	var next *accounting.Ledger
	if !rules.SameGroups(e.Policy().Rules) {
		index, revision := e.cloneIndex()
		next = accounting.NewLedgerInSteps(rules, index, revision, new(pace.Pacer).Step)
		// Each pass is shorter than the last, and leaves less to do under the lock.
		for range 3 {
			next.Adopt(e.cloneIndex())
		}
	}
	e.whole.Lock()
	defer e.whole.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.policy.Rules, e.policy.Stored, e.policy.AllWarn = rules, maps.Clone(stored), allWarn
	if next != nil {
		next.Adopt(e.ledger.Index(), e.ledger.Revision())
		e.ledger = next
	}
	e.newEpoch()
}

// SetQuotas replaces the limits that come from ResourceQuotas, by group name.
func (e *Enforcer) SetQuotas(quotas map[string]keyspace.NamespaceQuota) {
	quotas = maps.Clone(quotas)
	e.mu.Lock()
	defer e.mu.Unlock()
	if !maps.Equal(quotas, e.policy.Quotas) {
		e.policy.Quotas = quotas
		e.newEpoch()
	}
}

// SetStalePolicy chooses what happens to growth while the ledger is stale.
func (e *Enforcer) SetStalePolicy(reject bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.rejectWhenStale = reject
}

// SetReplicas says how many proxies share the etcd.
func (e *Enforcer) SetReplicas(n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.replicas = max(n, 1)
	e.rejudge()
}

func (e *Enforcer) cloneIndex() (*accounting.Index, int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.ledger.Index().Clone(), e.ledger.Revision()
}

// newEpoch follows a change of the policy or of the whole ledger.
func (e *Enforcer) newEpoch() {
	e.epoch++
	// Other accounts catch up when next used. One with a floor must see every
	// policy, or it would miss a spell in warn mode or under a higher limit.
	for name := range e.floors {
		e.account([]byte(name))
	}
	for _, k := range e.held {
		e.leaveGroups(k)
		e.joinGroups(k, []byte(k.name))
	}
	e.rejudge()
}
