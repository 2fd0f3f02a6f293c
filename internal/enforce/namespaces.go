package enforce

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// SetCluster replaces what comes from the Kubernetes API: the labels of the
// namespaces, and the limits from ResourceQuotas, by group name. It blocks while
// it counts the namespaces that change groups; writes go on meanwhile.
func (e *Enforcer) SetCluster(labels keyspace.Labels, quotas map[string]keyspace.NamespaceQuota) {
	e.regrouping.Lock()
	defer e.regrouping.Unlock()
	rules := e.Policy().Rules
	if labels.Equal(rules.Labels()) {
		e.SetQuotas(quotas)
		return
	}
	index, _ := e.cloneIndex()
	move := accounting.NewMove(rules, rules.WithLabels(labels), index, new(nap.Worker).Step)
	index, _ = e.cloneIndex()
	move.Adopt(index)
	e.withWhole(func(j *judge.Judge) { j.Relabel(move, quotas) })
}

// NamespaceUsage is one namespace's part of a group.
type NamespaceUsage struct {
	Name string
	accounting.Usage
}

// Namespaces splits a group of a rule with per: label by namespace, largest first.
// It walks a clone of that group's keys.
func (e *Enforcer) Namespaces(group string) (parts []NamespaceUsage) {
	rules := e.Policy().Rules
	names := rules.NamespacesOf(group)
	if len(names) == 0 {
		return nil
	}
	sums := map[string]accounting.Usage{}
	for object, key := range e.objectsIn(group, rules.LabelledRoots(), names) {
		sums[string(object.Namespace)] = sums[string(object.Namespace)].Add(accounting.Usage{Bytes: key.Size, Keys: 1})
	}
	for _, name := range names {
		parts = append(parts, NamespaceUsage{name, sums[name]})
	}
	slices.SortStableFunc(parts, func(a, b NamespaceUsage) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return parts
}

// LargestIn returns up to n of the largest keys that one namespace, under these
// Kubernetes roots, has in a group or pseudo-group. It walks only that namespace.
func (e *Enforcer) LargestIn(group string, roots []string, namespace string, n int) (largest []KeySize) {
	for _, key := range e.objectsIn(group, roots, []string{namespace}) {
		if at := sort.Search(len(largest), func(i int) bool { return largest[i].Size < key.Size }); at < n {
			largest = slices.Insert(largest[:min(len(largest), n-1)], at, key)
		}
	}
	return largest
}

// OnRefusal has f called with each refusal that a client gets. f must be quick.
func (e *Enforcer) OnRefusal(f func(*Refusal)) { e.onRefusal.Store(&f) }

// objectsIn yields the keys that some namespaces have in a group or pseudo-group.
func (e *Enforcer) objectsIn(group string, roots, namespaces []string) iter.Seq2[keyspace.Object, KeySize] {
	return func(yield func(keyspace.Object, KeySize) bool) {
		index, _ := e.cloneIndex()
		rules := e.Policy().Rules
		var buf keyspace.Matches
		var worker nap.Worker
		for key, entry := range index.InNamespaces(roots, namespaces) {
			worker.Step()
			for _, m := range rules.GroupsOf(key, &buf) {
				if string(m.Group) == group && !yield(m.Object, KeySize{key, entry.Size}) {
					return
				}
			}
		}
	}
}
