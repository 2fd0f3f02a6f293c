package kube

import (
	"context"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// limitsPause spaces the passes over all quotas, and the checks for new rules.
const limitsPause = 250 * time.Millisecond

// applyLimits hands the quotas' limits to the enforcer whenever they change, or
// the rules that cap them do. Until the first list it leaves the enforcer with
// what the checkpoint gave it.
func applyLimits(ctx context.Context, o Options, store *quotaStore) {
	tick := time.NewTicker(limitsPause)
	defer tick.Stop()
	var rules *keyspace.Rules
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		policy := o.Enforcer.Policy()
		select {
		case <-store.changed:
		default:
			if policy.Rules == rules {
				continue
			}
		}
		rules = policy.Rules
		quotas, listed := store.all()
		if !listed {
			continue
		}
		if limits := namespaceLimits(quotas, o.Config, rules); !maps.Equal(limits, policy.Quotas) {
			o.Enforcer.SetQuotas(limits)
			o.Log.Info("limits from ResourceQuotas changed", zap.Int("namespaces", len(limits)))
		}
	}
}

// namespaceLimits returns, by group, the smallest figures and no more than the cap.
func namespaceLimits(quotas []quota, cfg config.APIServer, rules *keyspace.Rules) map[string]keyspace.NamespaceQuota {
	limits := map[string]keyspace.NamespaceQuota{}
	for _, q := range quotas {
		if q.hard == (figures{noFigure, noFigure}) {
			continue
		}
		group := namespaceGroup(cfg.Rule, q.name.Namespace)
		file := keyspace.Policy{Rules: rules}.Limits(group)
		capBytes, capKeys := file.MaxBytes, file.MaxKeys
		if cfg.MaxBytes != nil {
			capBytes = int64(*cfg.MaxBytes)
		}
		if cfg.MaxKeys != nil {
			capKeys = *cfg.MaxKeys
		}
		limit, ok := limits[group]
		if !ok {
			limit = keyspace.NamespaceQuota{MaxBytes: keyspace.NoLimit, MaxKeys: keyspace.NoLimit}
		}
		if q.hard.bytes != noFigure {
			limit.MaxBytes = tighter(limit.MaxBytes, tighter(q.hard.bytes, capBytes))
		}
		if q.hard.keys != noFigure {
			limit.MaxKeys = tighter(limit.MaxKeys, tighter(q.hard.keys, capKeys))
		}
		limits[group] = limit
	}
	return limits
}

func tighter(a, b int64) int64 {
	if a == keyspace.NoLimit || b == keyspace.NoLimit {
		return max(a, b)
	}
	return min(a, b)
}
