package keyspace

import (
	"slices"
	"strings"
)

// oneCluster reports whether the prefixes are all spelled out, and hold no workspaces.
func (k *Kubernetes) oneCluster() bool {
	return k.Layout != LayoutKCP && !strings.ContainsAny(strings.Join(k.Prefixes, ""), "{*")
}

// Cluster returns the roots of the cluster that labels come from: those of the
// named rule. With no name, they are those of the first rule that reads labels,
// or else those that all Kubernetes rules share. It returns none if that leaves
// the cluster in doubt.
func (r *Rules) Cluster(rule string) (roots []string) {
	for _, c := range r.all {
		if k := c.Kubernetes; k != nil && (c.Name == rule || rule == "" && len(c.labelKeys) > 0) {
			if root := k.Roots(); k.Layout != LayoutKCP && !strings.ContainsAny(root[0], "{*") {
				return root
			}
			return nil
		}
	}
	for _, c := range r.all {
		switch k := c.Kubernetes; {
		case k == nil || rule != "":
		case !k.oneCluster() || roots != nil && k.Roots()[0] != roots[0]:
			return nil
		case roots == nil:
			roots = k.Roots()
		}
	}
	return roots
}

// LabelledRoots returns the roots of the rules that group by a label.
func (r *Rules) LabelledRoots() (roots []string) {
	for _, c := range r.all {
		if k := c.Kubernetes; k != nil && k.Per == PerLabel {
			roots = append(roots, k.Roots()...)
		}
	}
	return roots
}

// Tenants returns a look-up of the namespaces whose own budget a group is, in the
// cluster that has this root. A group of events, of a resource type or of a whole
// cluster has none. The look-up serves one goroutine.
func (r *Rules) Tenants(root string) func(group string) []string {
	teams := map[*compiled]map[string][]string{}
	return func(group string) []string {
		name, unit, _ := strings.Cut(group, "/")
		c := r.byName[name]
		switch {
		case c == nil || c.Kubernetes == nil || !c.Kubernetes.Per.byNamespace():
			return nil
		case strings.Contains(unit, "/") || !slices.Contains(c.Kubernetes.Roots(), root):
			return nil
		case c.Kubernetes.Per == PerNamespace:
			return []string{unit}
		case teams[c] == nil:
			teams[c] = r.teams(c)
		}
		return teams[c][unit]
	}
}
