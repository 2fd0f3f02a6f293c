// Package kube makes quotas native to one Kubernetes cluster. It has two
// parts, and the proxy enforces without either.
//
// The controller reads limits from ResourceQuotas and writes usage back to
// their status. A figure is a value under one of our two resource names in a
// ResourceQuota. The cap is the most that a figure may grant.
//
// The webhook answers admission reviews, the only way to give kubectl a warning
// or a 403. It reserves nothing and errs toward admitting.
package kube

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Options configures Start.
type Options struct {
	Config     config.APIServer
	Enforcer   *enforce.Enforcer
	Log        *zap.Logger
	Registerer prometheus.Registerer // nil exports no metrics
}

// Start runs the controller, and the webhook if it has an address. It fails
// only if the webhook cannot listen: neither the API server nor the kubeconfig
// has to exist yet. stop ends both parts and waits for them.
func Start(o Options) (stop func(), err error) {
	routeKlog(o.Log)
	m := newMetrics(o.Registerer)
	stopWebhook := func() {}
	if o.Config.Webhook.Listen != "" {
		hook := &webhook{rule: o.Config.Rule, enforcer: o.Enforcer, reviews: m.reviews}
		if stopWebhook, err = hook.listen(o.Config.Webhook, o.Log); err != nil {
			return nil, fmt.Errorf("apiserver.webhook: %w", err)
		}
	}

	ctx, cancel := context.WithCancel(context.Background())
	quotas := newQuotaStore(o.Log)
	watcher := &watcher{kubeconfig: o.Config.Kubeconfig, quotas: quotas, log: o.Log, connected: m.connected}
	status := &statusWriter{rule: o.Config.Rule, enforcer: o.Enforcer, quotas: quotas, watcher: watcher, log: o.Log, writes: m.statusWrites}
	var running sync.WaitGroup
	running.Go(func() { watcher.run(ctx) })
	running.Go(func() { applyLimits(ctx, o, quotas) })
	running.Go(func() { status.run(ctx) })
	return func() {
		cancel()
		stopWebhook()
		running.Wait()
	}, nil
}

// storagePrefix returns the API server's --etcd-prefix, which is the first
// prefix of the named rule. Rules change while the proxy runs, so the rule may
// be gone, or may by now span several clusters.
func storagePrefix(rules *keyspace.Rules, name string) (string, bool) {
	for _, rule := range rules.List() {
		if rule.Name != name || rule.Kubernetes == nil {
			continue
		}
		if len(rule.Kubernetes.Prefixes) == 0 {
			return "/registry", true
		}
		prefix := "/" + strings.Trim(rule.Kubernetes.Prefixes[0], "/")
		return strings.TrimSuffix(prefix, "/"), !strings.ContainsAny(prefix, "{*")
	}
	return "", false
}

func namespaceGroup(rule, namespace string) string {
	return rule + "/" + namespace
}
