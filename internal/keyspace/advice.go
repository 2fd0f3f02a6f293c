package keyspace

import (
	"regexp"
	"slices"
	"strings"
)

// PlainOverKubernetes is what to tell of each rule that HardOverKubernetes names.
const PlainOverKubernetes = "Kubernetes grows an object in order to delete it, and only a kubernetes rule leaves room for that, " +
	"so pods cannot be deleted once a group is full. Use a kubernetes rule, or leave these keys out with except."

var placeholder = regexp.MustCompile(`\*|\{[^{}]*\}`)

// HardOverKubernetes names the plain rules that can refuse a write of a
// Kubernetes object. Such objects lie under the prefixes of Kubernetes rules, of
// the policy's own and of those in found. They also lie under /registry, but with
// no other sign of a cluster only a rule that spells that out is named.
//
// It makes up keys, near each prefix, and asks which groups they are in.
func (p Policy) HardOverKubernetes(found []Rule) (names []string) {
	var keys, foundRoots []string
	for _, rule := range found {
		foundRoots = append(foundRoots, rule.Kubernetes.Roots()...)
	}
	for _, rule := range slices.Concat(p.Rules.list, found) {
		starts := slices.Clone(rule.Prefixes)
		for _, r := range rule.Ranges {
			starts = append(starts, r.Start)
		}
		if rule.Kubernetes != nil {
			starts = rule.Kubernetes.Roots()
		}
		for _, start := range starts {
			start = placeholder.ReplaceAllString(start, "x")
			keys = append(keys, start+"pods/x/x", start+"/pods/x/x")
		}
	}
	var buf Matches
	named := map[string]bool{}
	for _, key := range keys {
		underRoot := func(root string) bool { return strings.HasPrefix(key, root) }
		if _, known := p.Rules.rootOf([]byte(key), &buf); !known && !slices.ContainsFunc(foundRoots, underRoot) {
			continue
		}
		for _, m := range p.Rules.Match([]byte(key), &buf) {
			name, _, _ := strings.Cut(string(m.Group), "/")
			named[name] = true
		}
	}
	for _, rule := range p.Rules.list {
		if named[rule.Name] && rule.Kubernetes == nil && p.canRefuse(rule) {
			names = append(names, rule.Name)
		}
	}
	return names
}

// canRefuse reports whether any group of the rule is in hard mode, or will be
// when AllWarn ends.
func (p Policy) canRefuse(rule Rule) bool {
	for group, stored := range p.Stored {
		if strings.HasPrefix(group, rule.Name+"/") && stored.hard() {
			return true
		}
	}
	rule.Settings = p.Stored[rule.Name].Over(rule.Settings)
	return rule.AnyHard()
}

// AnyHard reports whether the rule, or one of its overrides, is in hard mode.
func (r Rule) AnyHard() bool {
	return r.hard() || slices.ContainsFunc(r.Overrides, func(o Override) bool { return o.hard() })
}

func (s Settings) hard() bool { return s.Mode != nil && *s.Mode == Hard }
