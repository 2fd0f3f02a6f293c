// Package kube makes quotas native to one Kubernetes cluster. It has two
// parts, and the proxy enforces without either.
//
// The controller reads the labels of Namespaces and the limits in ResourceQuotas,
// and writes usage back to the status of those. A figure is a value under one of our two resource names in a
// ResourceQuota. The cap is the most that a figure may grant.
//
// It also tells a namespace, in an Event, when it is near a limit or hindered.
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
	corev1 "k8s.io/api/core/v1"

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
	quotas, namespaces := newQuotaStore(o.Log), new(namespaceStore)
	quotaWatcher := &watcher{
		kind: "ResourceQuotas", object: &corev1.ResourceQuota{}, store: quotas, kubeconfig: o.Config.Kubeconfig, log: o.Log,
		wanted: func() bool { return o.Config.Rule != "" },
	}
	namespaceWatcher := &watcher{
		kind: "Namespaces", object: &corev1.Namespace{}, store: namespaces, kubeconfig: o.Config.Kubeconfig, log: o.Log,
		// Rules that read no label need no right to Namespaces.
		wanted: func() bool { return len(o.Enforcer.Policy().Rules.LabelKeys()) > 0 },
	}
	m := newMetrics(o.Registerer, func() bool { return quotaWatcher.content() && namespaceWatcher.content() })
	stopWebhook := func() {}
	if o.Config.Webhook.Listen != "" {
		hook := &webhook{rule: o.Config.Rule, enforcer: o.Enforcer, reviews: m.reviews}
		if stopWebhook, err = hook.listen(o.Config.Webhook, o.Log); err != nil {
			return nil, fmt.Errorf("apiserver.webhook: %w", err)
		}
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	if o.Config.Rule != "" {
		status := &statusWriter{rule: o.Config.Rule, enforcer: o.Enforcer, quotas: quotas, watcher: quotaWatcher, log: o.Log, writes: m.statusWrites}
		running.Go(func() { quotaWatcher.run(ctx) })
		running.Go(func() { status.run(ctx) })
	}
	events := newEventWriter(o, m.eventWrites)
	o.Enforcer.OnRefusal(events.refused)
	running.Go(func() { events.run(ctx) })
	running.Go(func() { namespaceWatcher.run(ctx) })
	running.Go(func() { applyCluster(ctx, o, quotas, namespaces) })
	return func() {
		cancel()
		stopWebhook()
		running.Wait()
	}, nil
}

// storagePrefix returns the API server's --etcd-prefix. Rules change while the
// proxy runs, so they may by now leave it in doubt.
func storagePrefix(rules *keyspace.Rules, name string) (string, bool) {
	if roots := rules.Cluster(name); roots != nil {
		return strings.TrimSuffix(roots[0], "/"), true
	}
	return "", false
}

func namespaceGroup(rule, namespace string) string {
	return rule + "/" + namespace
}
