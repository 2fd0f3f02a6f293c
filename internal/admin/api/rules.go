package api

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Rules is the answer of /api/v1/rules: the rules in force, stored ones
// included, and what changes their limits.
type Rules struct {
	AllWarn         bool       `json:"all_warn"`
	WatchOnly       bool       `json:"watch_only,omitempty"` // then no mode reads hard
	Rules           []Rule     `json:"rules"`
	StoredOverrides []Override `json:"stored_overrides"`
	ResourceQuotas  []Override `json:"resource_quotas"`
	// NamespaceLabels holds, by namespace, the labels that the rules read.
	NamespaceLabels keyspace.Labels `json:"namespace_labels,omitempty"`
}

// Rule has the field names of the configuration file.
type Rule struct {
	Name       string      `json:"name"`
	Prefixes   []string    `json:"prefixes,omitempty"`
	Ranges     []Range     `json:"ranges,omitempty"`
	Except     []string    `json:"except,omitempty"`
	Kubernetes *Kubernetes `json:"kubernetes,omitempty"`
	Settings
	Overrides []Override `json:"overrides,omitempty"`
}

// Range is the keys from Start up to, not including, End.
type Range struct {
	Start string `json:"start"`
	End   string `json:"end"`
}

// Kubernetes selects keys by the layout of kube-apiserver.
type Kubernetes struct {
	Prefixes         []string `json:"prefix,omitempty"`
	Layout           string   `json:"layout,omitempty"`
	Per              string   `json:"per"`
	Label            string   `json:"label,omitempty"`
	Resources        []string `json:"resources,omitempty"`
	ExceptResources  []string `json:"except_resources,omitempty"`
	Scope            string   `json:"scope,omitempty"`
	Namespaces       []string `json:"namespaces,omitempty"`
	ExceptNamespaces []string `json:"except_namespaces,omitempty"`
	SharedEvents     bool     `json:"shared_events,omitempty"`
	EventsShare      float64  `json:"events_share,omitempty"`
}

// Settings are limits; a nil one is inherited.
type Settings struct {
	Mode           string        `json:"mode,omitempty"`
	MaxBytes       *int64        `json:"max_bytes,omitempty"`
	MaxKeys        *int64        `json:"max_keys,omitempty"`
	MaxWriteRate   *Rate         `json:"max_write_rate,omitempty"`
	MaxConcurrency *config.Seats `json:"max_concurrency,omitempty"`
	MaxWatchers    *int64        `json:"max_watchers,omitempty"`
	Reserve        *int64        `json:"reserve,omitempty"`
	WarnAt         *float64      `json:"warn_at,omitempty"`
	MinBytes       *int64        `json:"min_bytes,omitempty"`
}

// Override gives some groups other settings. Within a rule Match is a glob,
// elsewhere a group's name.
type Override struct {
	Match  string `json:"match"`
	Labels string `json:"labels,omitempty"`
	Settings
}

// NewRules gives a policy its public shape.
func NewRules(policy keyspace.Policy) Rules {
	out := Rules{AllWarn: policy.AllWarn, Rules: []Rule{}, StoredOverrides: []Override{}, ResourceQuotas: []Override{}}
	out.NamespaceLabels = policy.Rules.Labels()
	for _, rule := range policy.Rules.List() {
		out.Rules = append(out.Rules, NewRule(rule))
	}
	for _, group := range slices.Sorted(maps.Keys(policy.Stored)) {
		out.StoredOverrides = append(out.StoredOverrides, Override{Match: group, Settings: NewSettings(policy.Stored[group])})
	}
	for _, group := range slices.Sorted(maps.Keys(policy.Quotas)) {
		q := policy.Quotas[group]
		out.ResourceQuotas = append(out.ResourceQuotas, Override{Match: group, Settings: Settings{MaxBytes: Limit(q.MaxBytes), MaxKeys: Limit(q.MaxKeys)}})
	}
	if out.WatchOnly = policy.WatchOnly; out.WatchOnly {
		for i := range out.Rules {
			out.Rules[i].soften()
			softenAll(out.Rules[i].Overrides)
		}
		softenAll(out.StoredOverrides)
	}
	return out
}

func (s *Settings) soften() {
	if s.Mode != "" {
		s.Mode = keyspace.Warn.String()
	}
}

func softenAll(overrides []Override) {
	for i := range overrides {
		overrides[i].soften()
	}
}

// NewRule gives a rule its public shape.
func NewRule(rule keyspace.Rule) Rule {
	out := Rule{Name: rule.Name, Prefixes: escapeAll(rule.Prefixes), Except: escapeAll(rule.Except), Settings: NewSettings(rule.Settings)}
	for _, r := range rule.Ranges {
		out.Ranges = append(out.Ranges, Range{keyspace.Escape([]byte(r.Start)), keyspace.Escape([]byte(r.End))})
	}
	if k := rule.Kubernetes; k != nil {
		out.Kubernetes = &Kubernetes{
			Prefixes: escapeAll(k.Prefixes), Layout: k.Layout.String(), Per: k.Per.String(), Label: k.Label,
			Resources: escapeAll(k.Resources), ExceptResources: escapeAll(k.ExceptResources),
			Scope: k.Scope.String(), Namespaces: k.Namespaces, ExceptNamespaces: k.ExceptNamespaces,
			SharedEvents: k.SharedEvents, EventsShare: k.EventsShare,
		}
	}
	for _, o := range rule.Overrides {
		out.Overrides = append(out.Overrides, Override{o.Match, o.Labels, NewSettings(o.Settings)})
	}
	return out
}

// NewSettings gives settings their public shape.
func NewSettings(s keyspace.Settings) Settings {
	out := Settings{MinBytes: s.MinBytes, MaxBytes: s.MaxBytes, MaxKeys: s.MaxKeys, Reserve: s.Reserve, WarnAt: s.WarnAt}
	out.MaxConcurrency, out.MaxWatchers = (*config.Seats)(s.MaxConcurrency), s.MaxWatchers
	if s.Mode != nil {
		out.Mode = s.Mode.String()
	}
	if s.Rate != nil {
		out.MaxWriteRate = NewRate(*s.Rate)
	}
	return out
}

func (r Rate) String() string {
	return keyspace.Rate{Bytes: r.Bytes, Per: time.Duration(r.PerSeconds * float64(time.Second))}.String()
}

func escapeAll(keys []string) []string {
	var out []string
	for _, key := range keys {
		out = append(out, keyspace.Escape([]byte(key)))
	}
	return out
}

// Grouping compiles rules that put keys in the same groups as r, with no limits but MaxBytes and MinBytes.
func (r Rules) Grouping() (*keyspace.Rules, error) {
	rules := make([]keyspace.Rule, len(r.Rules))
	for i, rule := range r.Rules {
		var err error
		if rules[i], err = rule.selector(); err != nil {
			return nil, fmt.Errorf("rule %q: %w", rule.Name, err)
		}
	}
	compiled, err := keyspace.Compile(rules)
	if err != nil {
		return nil, err
	}
	return compiled.WithLabels(r.NamespaceLabels), nil
}

func (r Rule) selector() (keyspace.Rule, error) {
	var failure error
	unescape := func(keys ...string) (out []string) {
		for _, key := range keys {
			raw, err := url.PathUnescape(key)
			if err != nil {
				failure = err
			}
			out = append(out, raw)
		}
		return out
	}
	out := keyspace.Rule{Name: r.Name, Prefixes: unescape(r.Prefixes...), Except: unescape(r.Except...)}
	out.MaxBytes, out.MinBytes = r.MaxBytes, r.MinBytes
	for _, o := range r.Overrides {
		out.Overrides = append(out.Overrides, keyspace.Override{Match: o.Match, Labels: o.Labels, Settings: keyspace.Settings{MaxBytes: o.MaxBytes, MinBytes: o.MinBytes}})
	}
	for _, span := range r.Ranges {
		ends := unescape(span.Start, span.End)
		out.Ranges = append(out.Ranges, keyspace.Range{Start: ends[0], End: ends[1]})
	}
	if k := r.Kubernetes; k != nil {
		per, known := keyspace.ParsePer(k.Per)
		if !known {
			return out, fmt.Errorf("unknown value %q of kubernetes.per", k.Per)
		}
		scope, known := keyspace.ParseScope(k.Scope)
		if !known {
			return out, fmt.Errorf("unknown value %q of kubernetes.scope", k.Scope)
		}
		layout, known := keyspace.ParseLayout(k.Layout)
		if !known {
			return out, fmt.Errorf("unknown value %q of kubernetes.layout", k.Layout)
		}
		out.Kubernetes = &keyspace.Kubernetes{
			Prefixes: unescape(k.Prefixes...), Layout: layout, Per: per, Label: k.Label,
			Resources: unescape(k.Resources...), ExceptResources: unescape(k.ExceptResources...),
			Scope: scope, Namespaces: k.Namespaces, ExceptNamespaces: k.ExceptNamespaces,
			SharedEvents: k.SharedEvents, EventsShare: k.EventsShare,
		}
	}
	return out, failure
}
