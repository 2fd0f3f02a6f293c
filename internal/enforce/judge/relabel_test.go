package judge_test

import (
	"maps"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// relabel gives a namespace these labels, and no others.
func (s *scenario) relabel(namespace string, pairs []string) {
	labels := keyspace.Labels{}
	maps.Copy(labels, s.labels)
	labels[namespace] = map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		labels[namespace][key] = value
	}
	s.labels, s.policy.Rules = labels, s.policy.Rules.WithLabels(labels)
	s.proxy.tell(func(j *judge.Judge) {
		j.Relabel(accounting.NewMove(j.Policy().Rules, s.policy.Rules, j.Ledger().Index().Clone(), func() {}), s.policy.Quotas)
	})
}

// readLabels makes a rule read the labels that its settings name.
func (s *scenario) readLabels(rule *keyspace.Rule, settings []string) {
	for _, setting := range settings {
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "label":
			rule.Kubernetes.Per, rule.Kubernetes.Label = keyspace.PerLabel, value
		case "plan":
			plan, limit, _ := strings.Cut(value, ":")
			rule.Overrides = append(rule.Overrides, keyspace.Override{Labels: "plan=" + plan, Settings: keyspace.Settings{MaxBytes: new(s.number(limit))}})
		}
	}
}
