package enforce

import "github.com/quotaproxy/quotaproxy/internal/enforce/judge"

// OfCluster says which etcd the ledger is of, or is about to be.
func (e *Enforcer) OfCluster(id uint64) {
	e.with(func(*judge.Judge) {
		if e.activity.OfCluster(id) {
			e.observed = observed{}
		}
	})
}
