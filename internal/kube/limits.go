package kube

import (
	"context"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// applyPause spaces the passes over all quotas and labels, and the checks for new rules.
const applyPause = 250 * time.Millisecond

// applyCluster hands the labels and the quotas' limits to the enforcer whenever
// they change, or the rules that read and cap them do. Until the first list of
// either, it leaves the enforcer with what the checkpoint gave it.
func applyCluster(ctx context.Context, o Options, quotas *quotaStore, namespaces *namespaceStore) {
	tick := time.NewTicker(applyPause)
	defer tick.Stop()
	var rules *keyspace.Rules
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		policy := o.Enforcer.Policy()
		if newQuotas, newLabels := quotas.changed.Swap(false), namespaces.changed.Swap(false); !newQuotas && !newLabels && policy.Rules == rules {
			continue
		}
		rules = policy.Rules
		labels, listed := namespaces.labels(rules.LabelKeys())
		if !listed {
			labels = rules.Labels()
		}
		limits := policy.Quotas
		if all, listed := quotas.all(); listed || o.Config.Rule == "" {
			limits = namespaceLimits(all, o.Config, rules.WithLabels(labels))
		}
		o.Enforcer.SetCluster(labels, limits)
		if changed := rules.Labels().Changed(labels); len(changed) > 0 {
			o.Log.Info("labels of namespaces changed", zap.Int("count", len(changed)), zap.Strings("namespaces", changed[:min(len(changed), 10)]))
		}
		if !maps.Equal(limits, policy.Quotas) {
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
