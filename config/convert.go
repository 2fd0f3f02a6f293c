package config

import (
	"fmt"
	"strconv"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// The types of this package are released, and spell a rule as the file does.
// Inside the program a rule is a keyspace.Rule. This file converts both ways.

const sharedEvents = "shared"

// Rules returns the rules of a valid configuration in the program's own form.
func (c *Config) Rules() []keyspace.Rule {
	return convertAll(c.Quotas, Rule.Keyspace)
}

// Keyspace returns a valid rule in the program's own form.
func (r Rule) Keyspace() keyspace.Rule {
	out := keyspace.Rule{
		Name: r.Name, Prefixes: r.Prefixes, Except: r.Except, Settings: r.layer(),
		Ranges: convertAll(r.Ranges, func(keys Range) keyspace.Range { return keyspace.Range(keys) }),
		Overrides: convertAll(r.Overrides, func(o Override) keyspace.Override {
			return keyspace.Override{Match: o.Match, Labels: o.Labels, Settings: o.layer()}
		}),
	}
	if k := r.Kubernetes; k != nil {
		per, _ := keyspace.ParsePer(k.Per) // "" is the default
		scope, _ := keyspace.ParseScope(k.Scope)
		layout, _ := keyspace.ParseLayout(k.Layout) // "kubernetes" is the default
		share, _ := ParsePercent(k.Events)          // 0 unless it is a percentage
		out.Kubernetes = &keyspace.Kubernetes{Prefixes: k.Prefix, Layout: layout, Per: per, Label: k.Label, Resources: k.Resources, ExceptResources: k.ExceptResources,
			Scope: scope, Namespaces: k.Namespaces, ExceptNamespaces: k.ExceptNamespaces,
			SharedEvents: k.Events == sharedEvents, EventsShare: float64(share) / 100}
	}
	return out
}

func (s Settings) layer() keyspace.Settings {
	out := keyspace.Settings{MaxBytes: (*int64)(s.MaxBytes), MaxKeys: s.MaxKeys, Reserve: (*int64)(s.Reserve)}
	out.MaxConcurrency, out.MaxWatchers = (*int64)(s.MaxConcurrency), s.MaxWatchers
	out.MinBytes = (*int64)(s.MinBytes)
	out.Mode = map[string]*keyspace.Mode{"warn": new(keyspace.Warn), "hard": new(keyspace.Hard)}[s.Mode]
	if rate := s.MaxWriteRate; rate != nil {
		out.Rate = &keyspace.Rate{Bytes: int64(rate.Bytes), Per: rate.Per}
	}
	if s.WarnAt != nil {
		out.WarnAt = new(float64(*s.WarnAt) / 100)
	}
	return out
}

// NewRules spells rules as the file does.
func NewRules(rules []keyspace.Rule) []Rule { return convertAll(rules, NewRule) }

// NewRule spells a rule as the file does.
func NewRule(r keyspace.Rule) Rule {
	out := Rule{
		Name: r.Name, Prefixes: r.Prefixes, Except: r.Except, Settings: NewSettings(r.Settings),
		Ranges:    convertAll(r.Ranges, func(keys keyspace.Range) Range { return Range(keys) }),
		Overrides: convertAll(r.Overrides, func(o keyspace.Override) Override { return Override{o.Match, o.Labels, NewSettings(o.Settings)} }),
	}
	if k := r.Kubernetes; k != nil {
		out.Kubernetes = &Kubernetes{Prefix: k.Prefixes, Layout: k.Layout.String(), Per: k.Per.String(), Label: k.Label, Resources: k.Resources, ExceptResources: k.ExceptResources,
			Scope: k.Scope.String(), Namespaces: k.Namespaces, ExceptNamespaces: k.ExceptNamespaces}
		if k.SharedEvents {
			out.Kubernetes.Events = sharedEvents
		} else if k.EventsShare > 0 {
			out.Kubernetes.Events = percentOf(k.EventsShare).String()
		}
	}
	return out
}

// NewSettings spells limits as the file does.
func NewSettings(s keyspace.Settings) Settings {
	out := Settings{MaxBytes: (*Size)(s.MaxBytes), MaxKeys: s.MaxKeys, Reserve: (*Size)(s.Reserve)}
	out.MaxConcurrency, out.MaxWatchers = (*Seats)(s.MaxConcurrency), s.MaxWatchers
	out.MinBytes = (*Size)(s.MinBytes)
	if s.Mode != nil {
		out.Mode = s.Mode.String()
	}
	if s.Rate != nil {
		out.MaxWriteRate = &Rate{Size(s.Rate.Bytes), s.Rate.Per}
	}
	if s.WarnAt != nil {
		out.WarnAt = new(percentOf(*s.WarnAt))
	}
	return out
}

// percentOf drops the rounding error that would turn 7% into 7.000000000000001%.
func percentOf(fraction float64) Percent {
	p, _ := strconv.ParseFloat(fmt.Sprintf("%.15g", fraction*100), 64) // it has just been formatted
	return Percent(p)
}

func convertAll[In, Out any](in []In, convert func(In) Out) (out []Out) {
	for _, v := range in {
		out = append(out, convert(v))
	}
	return out
}
