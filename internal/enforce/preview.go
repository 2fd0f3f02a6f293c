package enforce

import (
	"context"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Preview returns the groups of key, and the refusal that a put of size bytes,
// key included, would surely get. It reserves and counts nothing. When the
// ledger is stale, or cannot catch up within ctx, there is no refusal.
func (e *Enforcer) Preview(ctx context.Context, key []byte, size int64, value keyspace.Value) (groups []GroupReport, refusal *Refusal) {
	e.mu.Lock()
	defer e.mu.Unlock()
	groups, refusal = e.preview(key, size, value)
	if refusal == nil || e.stale() || !e.catchUpOnce(ctx) || e.midRevision {
		return groups, nil
	}
	return e.preview(key, size, value)
}

func (e *Enforcer) preview(key []byte, size int64, value keyspace.Value) (groups []GroupReport, refusal *Refusal) {
	old, _ := e.ledger.Index().Get(key)
	growth := growthTo(old.Size, size)
	for _, m := range e.policy.Rules.Match(key, &e.matches) {
		a := e.account(m.Group)
		groups = append(groups, e.report(a.name))
		used, ceiling := e.used(a), e.ceiling(a, kindOf(m.Object).tier(old, size, value))
		if refusal == nil && a.enforced() && !fits(used.Add(growth), growth, ceiling) {
			refusal = e.refuse(a, used, usage{}, growth, ceiling)
		}
	}
	return groups, refusal
}
