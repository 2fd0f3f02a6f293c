package rules

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Merge lays what is stored over the file's rules. The result has no ResourceQuotas.
func Merge(file []keyspace.Rule, stored Stored) (p keyspace.Policy, err error) {
	list := slices.Clone(file)
	p.Stored = map[string]keyspace.Settings{}
	for _, e := range stored.Entries { // temporary ones come later, and win
		switch e.Kind {
		case KindMode:
			p.AllWarn = true
		case KindOverride:
			p.Stored[e.Name] = e.Over(p.Stored[e.Name])
		case KindRule:
			if i := slices.IndexFunc(list, func(r keyspace.Rule) bool { return r.Name == e.Name }); i >= 0 {
				list[i] = e.Rule
			} else {
				list = append(list, e.Rule)
			}
			if override, hides := p.Stored[e.Name]; hides && e.Temporary() {
				p.Stored[e.Name] = e.Over(override)
			}
		}
	}
	p.Rules, err = keyspace.Compile(list)
	return p, err
}
