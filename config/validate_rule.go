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
	_, err = keyspace.Compile([]keyspace.Rule{r.selector()})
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
	if k.Events = strings.ToLower(strings.TrimSpace(k.Events)); k.Events != "" && k.Events != "shared" {
		if _, err := ParsePercent(k.Events); err != nil {
			return problemf("kubernetes.events", `%v; or write "shared"`, err)
		}
	}
	return choose("kubernetes.per", &k.Per, "", "namespace", "resource", "cluster")
}

// selector is the rule without its limits.
func (r *Rule) selector() keyspace.Rule {
	out := keyspace.Rule{Name: r.Name, Prefixes: r.Prefixes, Except: r.Except}
	for _, keys := range r.Ranges {
		out.Ranges = append(out.Ranges, keyspace.Range(keys))
	}
	for _, o := range r.Overrides {
		out.Overrides = append(out.Overrides, keyspace.Override{Match: o.Match})
	}
	if k := r.Kubernetes; k != nil {
		per := map[string]keyspace.Per{"resource": keyspace.PerResource, "cluster": keyspace.PerCluster}[k.Per]
		out.Kubernetes = &keyspace.Kubernetes{Prefixes: k.Prefix, Per: per, SharedEvents: k.Events == "shared",
			Resources: k.Resources, ExceptResources: k.ExceptResources}
	}
	return out
}
