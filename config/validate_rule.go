package config

import (
	"cmp"
	"errors"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// validateRules checks rules together. place gives the path of each.
func validateRules(rules []Rule, place func(i int) string) error {
	for i := range rules {
		if err := rules[i].validate(place(i)); err != nil {
			return err
		}
	}
	// The matcher is the one judge of names, and of what a selector can match.
	_, err := keyspace.Compile(convertAll(rules, Rule.Keyspace))
	if fault, ok := errors.AsType[*keyspace.RuleError](err); ok {
		return problemf(join(place(fault.Index), fault.Field), "%v", fault.Err)
	}
	return err
}

func (r *Rule) validate(path string) error {
	err := cmp.Or(r.Kubernetes.validate(join(path, "kubernetes")), r.Settings.validate(path))
	for i := range r.Overrides {
		err = cmp.Or(err, r.Overrides[i].validate(join(path, item("overrides", i))))
	}
	return err
}

func (s *Settings) validate(path string) error {
	if err := s.layer().CheckPromise(); err != nil {
		return problemf(join(path, "min_bytes"), "%v", err)
	}
	return choose(join(path, "mode"), &s.Mode, "", "warn", "hard")
}

func (k *Kubernetes) validate(path string) error {
	if k == nil {
		return nil
	}
	if k.Events = strings.ToLower(strings.TrimSpace(k.Events)); k.Events != "" && k.Events != sharedEvents {
		if _, err := ParsePercent(k.Events); err != nil {
			return problemf(path+".events", `%v; or write "shared"`, err)
		}
	}
	return cmp.Or(
		choose(path+".layout", &k.Layout, "", "kubernetes", "kcp"),
		choose(path+".per", &k.Per, "", "namespace", "label", "resource", "cluster"),
		choose(path+".scope", &k.Scope, "", "namespaced", "cluster"),
	)
}
