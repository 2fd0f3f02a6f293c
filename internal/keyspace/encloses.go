package keyspace

import (
	"slices"
	"strings"
)

// Encloses reports whether the rule at index outer of List plainly selects every
// key that the rule at inner does. When in doubt it says no.
func (r *Rules) Encloses(outer, inner int) bool {
	out, in := r.all[outer], r.all[inner]
	k := out.Kubernetes
	if len(out.Except) > 0 || k != nil && (!k.takesAll() || in.Kubernetes == nil || k.Layout == LayoutKCP && in.Kubernetes.Layout != LayoutKCP) {
		return false
	}
	outside := func(p pattern) bool {
		return !slices.ContainsFunc(out.patterns, func(o pattern) bool { return o.covers(&p) })
	}
	for _, keys := range in.Ranges {
		if !slices.ContainsFunc(out.Ranges, keys.within) && outside(pattern{literals: []string{keys.commonPrefix()}}) {
			return false
		}
	}
	return !slices.ContainsFunc(in.patterns, outside)
}

// Surrounds is Encloses for the rules that make two groups.
func (r *Rules) Surrounds(outerGroup, innerGroup string) bool {
	outer, _, _ := strings.Cut(outerGroup, "/")
	inner, _, _ := strings.Cut(innerGroup, "/")
	out, in := r.byName[outer], r.byName[inner]
	return out != nil && in != nil && r.Encloses(out.index, in.index)
}

// Crosses reports whether the rule at index byResource of List divides by
// resource type some keys that the rule at byNamespace divides by namespace.
func (r *Rules) Crosses(byResource, byNamespace int) bool {
	a, b := r.all[byResource], r.all[byNamespace]
	if a.Kubernetes == nil || b.Kubernetes == nil || a.Kubernetes.Per != PerResource || a.Kubernetes.Scope == ScopeCluster || !b.Kubernetes.Per.byNamespace() {
		return false
	}
	return slices.ContainsFunc(a.patterns, func(p pattern) bool {
		return slices.ContainsFunc(b.patterns, func(o pattern) bool { return o.covers(&p) || p.covers(&o) })
	})
}

func (r Range) within(o Range) bool {
	return o.Start <= r.Start && (o.open() || !r.open() && r.End <= o.End)
}

func (r Range) commonPrefix() string { return r.Start[:commonLength(r.Start, r.End)] }

func commonLength(a, b string) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
