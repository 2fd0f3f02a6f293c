package rules

import (
	"fmt"
	"slices"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// InForce is the file's rules merged with what is stored. It is read-only.
type InForce struct {
	Rules     []config.Rule              `json:"rules"`
	Overrides map[string]config.Settings `json:"overrides"` // stored ones, by group
	AllWarn   bool                       `json:"all_warn"`
}

// Merge lays what is stored over the file's rules.
func Merge(file []config.Rule, stored Stored) InForce {
	f := InForce{Rules: append([]config.Rule{}, file...), Overrides: map[string]config.Settings{}}
	for _, e := range stored.Entries { // temporary ones come later, and win
		switch e.Kind {
		case KindMode:
			f.AllWarn = true
		case KindOverride:
			f.Overrides[e.Name] = overlay(f.Overrides[e.Name], *e.Settings)
		case KindRule:
			if i := slices.IndexFunc(f.Rules, func(r config.Rule) bool { return r.Name == e.Name }); i >= 0 {
				f.Rules[i] = *e.Rule
			} else {
				f.Rules = append(f.Rules, *e.Rule)
			}
			if _, hidden := f.Overrides[e.Name]; hidden && e.Temporary() {
				f.Overrides[e.Name] = overlay(f.Overrides[e.Name], e.Rule.Settings)
			}
		}
	}
	return f
}

// Policy compiles what is in force. It has no ResourceQuotas.
func (f InForce) Policy() (keyspace.Policy, error) {
	compiled, err := Compile(f.Rules)
	if err != nil {
		return keyspace.Policy{}, err
	}
	p := keyspace.Policy{Rules: compiled, Stored: make(map[string]keyspace.Settings, len(f.Overrides)), AllWarn: f.AllWarn}
	for group, settings := range f.Overrides {
		if p.Stored[group], err = convertSettings(settings); err != nil {
			return keyspace.Policy{}, fmt.Errorf("stored override %q: %w", group, err)
		}
	}
	return p, nil
}
