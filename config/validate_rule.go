package config

import (
	"cmp"
	"errors"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func validateRules(rules []Rule) error {
	seen := map[string]bool{}
	for i := range rules {
		err := rules[i].validate()
		if err == nil && seen[rules[i].Name] {
			err = problemf("name", "duplicate name: an earlier rule has it")
		}
		if p, ok := errors.AsType[*problem](err); ok {
			p.path = join(item("quotas", i), p.path)
		}
		if err != nil {
			return err
		}
		seen[rules[i].Name] = true
	}
	return nil
}

func (r *Rule) validate() error {
	err := cmp.Or(r.Kubernetes.validate(), r.validateSettings("", &r.Settings))
	for i := range r.Overrides {
		err = cmp.Or(err, r.validateSettings(item("overrides", i), &r.Overrides[i].Settings))
	}
	if err != nil {
		return err
	}
	// The matcher is the one judge of what a selector can match.
	_, err = keyspace.Compile([]keyspace.Rule{r.Keyspace()})
	if fault, ok := errors.AsType[*keyspace.RuleError](err); ok {
		return problemf(fault.Field, "%v", fault.Err)
	}
	return err
}

func (r *Rule) validateSettings(path string, s *Settings) error {
	if s.Reserve != nil && r.Kubernetes == nil {
		return problemf(join(path, "reserve"), "only a kubernetes rule has a reserve")
	}
	return s.validate(path)
}

func (s *Settings) validate(path string) error {
	return choose(join(path, "mode"), &s.Mode, "", "warn", "hard")
}

func (k *Kubernetes) validate() error {
	if k == nil {
		return nil
	}
	if k.Events = strings.ToLower(strings.TrimSpace(k.Events)); k.Events != "" && k.Events != sharedEvents {
		if _, err := ParsePercent(k.Events); err != nil {
			return problemf("kubernetes.events", `%v; or write "shared"`, err)
		}
	}
	return choose("kubernetes.per", &k.Per, "", "namespace", "resource", "cluster")
}
