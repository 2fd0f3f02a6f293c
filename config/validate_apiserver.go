package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func (c *Config) validateAPIServer() error {
	a := c.APIServer
	if a == nil {
		return c.checkLabelRules(nil)
	}
	if a.Webhook.Listen != "" {
		if err := checkListen("apiserver.webhook.listen", a.Webhook.Listen); err != nil {
			return err
		}
	}
	return cmp.Or(c.checkQuotaRule(), c.checkCluster(), checkPair("apiserver.webhook", a.Webhook.CertFile, a.Webhook.KeyFile))
}

func (c *Config) checkQuotaRule() error {
	const path = "apiserver.rule"
	a := c.APIServer
	i := slices.IndexFunc(c.Quotas, func(r Rule) bool { return r.Name == a.Rule })
	switch {
	case a.Rule == "" && a.MaxBytes != nil:
		return problemf("apiserver.max_bytes", "caps ResourceQuotas, which are read only with apiserver.rule")
	case a.Rule == "" && a.MaxKeys != nil:
		return problemf("apiserver.max_keys", "caps ResourceQuotas, which are read only with apiserver.rule")
	case a.Rule == "":
		return nil
	case i < 0:
		return problemf(path, "no rule under quotas is named %q", a.Rule)
	}
	switch k := c.Quotas[i].Kubernetes; {
	case k == nil || k.Per != "" && k.Per != "namespace":
		return problemf(path, "rule %q must be a kubernetes rule with per: namespace", a.Rule)
	case k.Layout == keyspace.LayoutKCP.String():
		return problemf(path, "rule %q has layout: %s, so it spans several clusters, and ResourceQuotas come from one", a.Rule, k.Layout)
	case strings.Contains(strings.Join(k.Prefix, ""), "{"):
		return problemf(path, "rule %q captures part of its prefix, so it spans several API servers: give this one a rule of its own", a.Rule)
	}
	return nil
}

// checkCluster makes sure that the rules tell which keys are the API server's.
func (c *Config) checkCluster() error {
	rules, err := keyspace.Compile(c.Rules())
	if err != nil {
		return err
	}
	roots := rules.Cluster(c.APIServer.Rule)
	if roots == nil && c.APIServer.Rule == "" && slices.ContainsFunc(c.Quotas, func(r Rule) bool { return r.Kubernetes != nil }) {
		return problemf("apiserver.rule", "the kubernetes rules span several clusters, so it must name the one whose namespaces the API server holds")
	}
	return c.checkLabelRules(roots)
}

// checkLabelRules holds the rules that read labels to the API server's roots.
func (c *Config) checkLabelRules(roots []string) error {
	for i, rule := range c.Rules() {
		if !rule.ReadsLabels() || rule.Kubernetes == nil {
			continue
		}
		field := "kubernetes.per"
		if o := slices.IndexFunc(rule.Overrides, func(o keyspace.Override) bool { return o.Labels != "" }); o >= 0 {
			field = item("overrides", o) + ".labels"
		}
		switch {
		case c.APIServer == nil:
			return problemf(join(item("quotas", i), field), "labels come from the Kubernetes API, so the file needs an apiserver section; in a pod, `apiserver: {}` is enough")
		case !slices.Contains(roots, rule.Kubernetes.Roots()[0]):
			return problemf(join(item("quotas", i), "kubernetes.prefix"), "labels come from one API server, and its keys are not under %s", rule.Kubernetes.Roots()[0])
		}
	}
	return nil
}
