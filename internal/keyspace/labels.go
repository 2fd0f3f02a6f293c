package keyspace

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
)

// Labels holds the labels of one cluster's namespaces, by namespace. A namespace
// that is missing has none. Once it is shared, it is never changed.
type Labels map[string]map[string]string

// Equal reports whether every namespace has the same labels in both.
func (l Labels) Equal(o Labels) bool { return maps.EqualFunc(l, o, maps.Equal) }

// Changed returns, in order, the namespaces whose labels are different in next.
func (l Labels) Changed(next Labels) (namespaces []string) {
	for namespace, set := range l {
		if !maps.Equal(set, next[namespace]) {
			namespaces = append(namespaces, namespace)
		}
	}
	for namespace := range next {
		if _, known := l[namespace]; !known {
			namespaces = append(namespaces, namespace)
		}
	}
	slices.Sort(namespaces)
	return namespaces
}

// Labels returns what WithLabels was given.
func (r *Rules) Labels() Labels { return r.labels }

// WithLabels returns the same rules for a cluster whose namespaces have these labels.
func (r *Rules) WithLabels(l Labels) *Rules {
	next := *r
	next.labels = l
	return &next
}

// LabelKeys returns the names of the labels that any rule reads, sorted.
func (r *Rules) LabelKeys() (keys []string) {
	for _, c := range r.all {
		keys = append(keys, c.labelKeys...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// ReadsLabels reports whether the rule's groups or limits depend on labels.
func (r Rule) ReadsLabels() bool {
	return r.Kubernetes != nil && r.Kubernetes.Per == PerLabel ||
		slices.ContainsFunc(r.Overrides, func(o Override) bool { return o.Labels != "" })
}

// appendUnit appends what follows the rule's name in the group of a namespace,
// or nothing if it has none.
func (c *compiled) appendUnit(dst, namespace []byte, l Labels) []byte {
	if c.Kubernetes.Per != PerLabel {
		return append(dst, namespace...)
	}
	value := l[string(namespace)][c.Kubernetes.Label]
	if value != "" && SystemNamespace(namespace) {
		// A group has one mode, so this is how a full team cannot stop the control plane.
		return append(dst, namespace...)
	}
	if dst = append(dst, value...); SystemNamespace([]byte(value)) {
		return append(dst, '_') // no label ends so, which keeps the team out of that namespace's group
	}
	return dst
}

// teams returns the namespaces of a rule with per: label, in order, by what
// follows the rule's name in their group's.
func (r *Rules) teams(c *compiled) map[string][]string {
	teams := map[string][]string{}
	for _, namespace := range slices.Sorted(maps.Keys(r.labels)) {
		if unit := c.appendUnit(nil, []byte(namespace), r.labels); len(unit) > 0 && c.inScope([]byte(namespace)) {
			teams[string(unit)] = append(teams[string(unit)], namespace)
		}
	}
	return teams
}

// NamespacesOf returns, in order, the namespaces that share a group of a rule
// with per: label. For any other group it returns none.
func (r *Rules) NamespacesOf(group string) []string {
	name, rest, _ := strings.Cut(group, "/")
	if c := r.byName[name]; c != nil && c.Kubernetes != nil && c.Kubernetes.Per == PerLabel {
		return r.teams(c)[strings.TrimSuffix(rest, "/"+events)]
	}
	return nil
}

// Shift is what a change of labels does to a namespace's objects, or to its
// events, under one rule. They go to another group, or else From and To are the
// same and the limits of that group may change.
type Shift struct {
	Namespace string
	Part      string // names those objects: the group they would have under per: namespace
	From, To  string // groups; "" is none
}

// Shifts lists the differences to next, which has the same rules and other labels.
func (r *Rules) Shifts(next *Rules) (shifts []Shift) {
	changed := r.labels.Changed(next.labels)
	for _, c := range r.all {
		if len(c.labelKeys) == 0 {
			continue
		}
		for _, namespace := range changed {
			differs := func(key string) bool {
				was, had := r.labels[namespace][key]
				now, has := next.labels[namespace][key]
				return was != now || had != has
			}
			if !slices.ContainsFunc(c.labelKeys, differs) || !c.inScope([]byte(namespace)) {
				continue
			}
			shift := func(suffix string) Shift {
				group := func(l Labels) string {
					if unit := c.appendUnit(nil, []byte(namespace), l); len(unit) > 0 {
						return c.Name + "/" + Escape(unit) + suffix
					}
					return ""
				}
				return Shift{namespace, c.Name + "/" + namespace + suffix, group(r.labels), group(next.labels)}
			}
			if shifts = append(shifts, shift("")); c.splitsEvents() {
				shifts = append(shifts, shift("/"+events))
			}
		}
	}
	return shifts
}

// Moves reports whether the objects go to another group.
func (s Shift) Moves() bool { return s.From != s.To }

func (c *compiled) compileLabel() error {
	const field = "kubernetes.label"
	switch k := c.Kubernetes; {
	case k.Per != PerLabel && k.Label != "":
		return c.fail(field, fmt.Errorf("cannot be combined with per: %s: write per: label", k.Per))
	case k.Per != PerLabel:
	case k.Label == "":
		return c.fail("kubernetes.per", errors.New("per: label needs label beside it, the name of a label on the namespaces"))
	default:
		if faults := content.IsLabelKey(k.Label); len(faults) > 0 {
			return c.fail(field, fmt.Errorf("%.320q is not the name of a label: %s", k.Label, faults[0]))
		}
		c.labelKeys = []string{k.Label}
	}
	return nil
}

// maxSelector keeps the parser, and every look-up of a group's limits, quick.
const maxSelector = 16 << 10

// compileSelector parses the labels of the override at index i.
func (c *compiled) compileSelector(i int) error {
	field, text := item("overrides", i)+".labels", c.Overrides[i].Labels
	switch {
	case c.Kubernetes == nil || c.Kubernetes.Per != PerNamespace:
		return c.fail(field, errors.New("selects namespaces, so it needs a kubernetes rule with per: namespace; choose other groups with match"))
	case len(text) > maxSelector:
		return c.fail(field, fmt.Errorf("the selector is longer than %s", FormatSize(maxSelector)))
	}
	selector, err := labels.Parse(text)
	if err == nil && selector.Empty() {
		err = errors.New("it names no label")
	}
	if err != nil {
		return c.fail(field, fmt.Errorf(`%.320q is not a label selector, such as "plan=large" or "plan in (large, xl)": %.400s`, text, err.Error()))
	}
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		c.labelKeys = append(c.labelKeys, requirement.Key())
	}
	c.selectors[i] = selector
	return nil
}

// checkOneCluster refuses labels in a rule that spans several clusters.
func (c *compiled) checkOneCluster() error {
	if len(c.labelKeys) > 0 && c.Kubernetes.Layout == LayoutKCP {
		return c.fail("kubernetes.layout", errors.New("kcp cannot be combined with labels, which come from one cluster"))
	}
	if len(c.labelKeys) > 0 && !c.Kubernetes.oneCluster() {
		return c.fail("kubernetes.prefix", errors.New("* and {name} cannot be combined with labels, which come from one cluster: give that cluster a rule of its own"))
	}
	return nil
}
