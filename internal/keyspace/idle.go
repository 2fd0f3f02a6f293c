package keyspace

import (
	"maps"
	"slices"
)

// Overridable reports whether a stored override of that name can have an effect:
// it names a rule, or a group that a rule could make.
func (r *Rules) Overridable(name string) bool { return r.byName[name] != nil || r.Makes(name) }

// IdleOverrides names the stored overrides that match no rule, in order.
func (p Policy) IdleOverrides() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.Stored)), p.Rules.Overridable)
}
