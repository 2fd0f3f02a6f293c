package keyspace

import (
	"cmp"
	"math"
	"math/bits"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

const (
	defaultWarnAt      = 0.8
	defaultEventsShare = 0.25
	// Each third of the smallest default reserve holds one create of 64 KiB.
	leastDefaultReserve = 192 << 10
	// It holds some hundreds of locks.
	mostLeasedReserve = 64 << 10
)

// The values of Limits.Source, from the lowest layer to the highest.
const (
	SourceRule          = "rule"
	SourceOverride      = "override"
	SourceResourceQuota = "resourcequota"
	SourceStored        = "stored override"
)

// Auto says for which of a group's keys the proxy chooses its seats.
type Auto uint8

// The cases. A group in warn mode has NoAuto.
const (
	NoAuto          Auto = iota
	AutoIfInnermost      // for those that are in no hard group within it; the default
	AutoAlways
)

// Limits is what applies to one group, with every layer resolved.
type Limits struct {
	Mode              Mode
	MaxBytes, MaxKeys int64 // or NoLimit
	MinBytes          int64 // that is to be promised; 0 for none
	Rate              Rate
	MaxConcurrency    int64 // seats; 0 unless it is a number
	Auto              Auto
	MaxWatchers       int64   // or NoLimit
	WarnAt            float64 // a fraction of each limit
	Kubernetes        bool
	Reserve           int64 // bytes; 0 with no MaxBytes, or if off
	ObjectReserve     int64 // the same for Kubernetes objects, which by default is more in a plain rule
	ForLeased         bool  // a plain rule has a reserve, which small leased keys may use
	ReserveSet        bool  // it is not the default
	ReserveOff        bool  // the reserve was set to 0
	// Delegated says that a tenant may be able to change MaxBytes or MaxKeys.
	Delegated bool
	Source    string // for display: the highest layer that applied; "" if no rule has the group's name
}

// NamespaceQuota is what a namespace's ResourceQuotas ask for, already capped.
// A field that none of them sets is NoLimit.
type NamespaceQuota struct{ MaxBytes, MaxKeys int64 }

// Policy is everything that decides a group's limits.
type Policy struct {
	Rules   *Rules
	Stored  map[string]Settings       // by group name
	Quotas  map[string]NamespaceQuota // by group name
	AllWarn bool
	// WatchOnly says that no write passes through the proxy, so no mode is hard.
	WatchOnly bool
	// Database is as configured. Brake gives what is in force.
	Database Database
}

// Limits resolves the limits of a group, whether or not it holds a key. Field
// by field, a stored override beats a ResourceQuota, which beats the rule's
// first matching override, which beats the rule. What is stored under the bare
// name of a rule with many groups amends the rule itself.
func (p Policy) Limits(group string) Limits {
	s := stack{Limits: Limits{MaxBytes: NoLimit, MaxKeys: NoLimit, MaxWatchers: NoLimit, WarnAt: defaultWarnAt}, reserve: NoLimit}
	name, _, _ := strings.Cut(group, "/")
	if p.Rules == nil || p.Rules.byName[name] == nil {
		return s.Limits
	}
	c := p.Rules.byName[name]
	s.Kubernetes = c.Kubernetes != nil
	s.apply(c.Settings, SourceRule)
	s.apply(p.Stored[name], SourceRule)
	if c.byPattern() { // whatever is stored for the whole rule
		s.MinBytes = 0
	}

	owner, _ := p.Rules.Owner(group)
	namespace := ""
	if s.Kubernetes && c.Kubernetes.Per.byNamespace() && owner != name {
		namespace = path.Base(owner)
	}
	named := p.stackOverrides(&s, c, owner)
	if owner != group {
		s.takeShare(c.Kubernetes.EventsShare)
		named = p.stackOverrides(&s, c, group) || named
	}
	if _, amended := p.Stored[name]; amended && s.Source == SourceRule {
		s.Source = SourceStored
	}
	if p.AllWarn || p.WatchOnly || !named && SystemNamespace([]byte(namespace)) || p.sparesWorkspace(c, group, owner) {
		s.Mode = Warn
	}
	return s.resolve()
}

// Owner returns the group from whose limits a group takes its own, and what
// share of them. For all but a namespace's events, that is the group itself.
func (r *Rules) Owner(group string) (owner string, share float64) {
	name, _, _ := strings.Cut(group, "/")
	// Depth, not the last segment alone, tells a namespace's events from a
	// namespace that is called "events".
	if c := r.byName[name]; c != nil && c.splitsEvents() && strings.Count(group, "/") == c.captures+2 {
		return strings.TrimSuffix(group, "/"+events), cmp.Or(c.Kubernetes.EventsShare, defaultEventsShare)
	}
	return group, 1
}

// stackOverrides applies the layers above the rule that are addressed to
// group. It reports whether an override spelled out the group's namespace.
func (p Policy) stackOverrides(s *stack, c *compiled, group string) (named bool) {
	if _, rest, ok := strings.Cut(group, "/"); ok {
		if o := c.override(rest, p.Rules.labels); o != nil {
			s.apply(o.Settings, SourceOverride)
			if o.Labels != "" {
				s.bytesDelegated, s.keysDelegated = s.bytesDelegated || o.MaxBytes != nil, s.keysDelegated || o.MaxKeys != nil
			}
			if segments := strings.Split(o.Match, "/"); o.Match != "" && c.captures < len(segments) {
				named = !isGlob(segments[c.captures])
			}
		}
	}
	if quota, ok := p.Quotas[group]; ok {
		if quota.MaxBytes != NoLimit {
			s.MaxBytes, s.bytesDelegated, s.Source = quota.MaxBytes, true, higher(s.Source, SourceResourceQuota)
		}
		if quota.MaxKeys != NoLimit {
			s.MaxKeys, s.keysDelegated, s.Source = quota.MaxKeys, true, higher(s.Source, SourceResourceQuota)
		}
	}
	if stored, ok := p.Stored[group]; ok {
		s.apply(stored, SourceStored)
		named = true
	}
	return named
}

// override returns the first override that matches rest, or nil.
func (c *compiled) override(rest string, l Labels) *Override {
	first, exact := c.exact[rest]
	for _, i := range c.globs {
		if exact && i > first {
			break
		}
		if c.matches(i, rest, l) {
			return &c.Overrides[i]
		}
	}
	if exact {
		return &c.Overrides[first]
	}
	return nil
}

func (c *compiled) matches(override int, rest string, l Labels) bool {
	namespace, _, ofEvents := strings.Cut(rest, "/") // a rule that has a selector captures nothing
	if selector := c.selectors[override]; selector != nil && !selector.Matches(labels.Set(l[namespace])) {
		return false
	}
	glob := c.Overrides[override].Match
	if glob == "" {
		return !ofEvents // they get their share of it
	}
	ok, _ := path.Match(glob, rest) // Compile has checked the syntax
	return ok
}

// stack is Limits while layers are still being applied.
type stack struct {
	Limits
	reserve int64 // NoLimit until a layer sets it

	bytesDelegated, keysDelegated bool
}

func (s *stack) apply(layer Settings, source string) {
	s.bytesDelegated = s.bytesDelegated && layer.MaxBytes == nil
	s.keysDelegated = s.keysDelegated && layer.MaxKeys == nil
	set(&s.Mode, layer.Mode)
	set(&s.MaxBytes, layer.MaxBytes)
	set(&s.MinBytes, layer.MinBytes)
	set(&s.MaxKeys, layer.MaxKeys)
	set(&s.reserve, layer.Reserve)
	set(&s.Rate, layer.Rate)
	set(&s.MaxConcurrency, layer.MaxConcurrency)
	set(&s.MaxWatchers, layer.MaxWatchers)
	set(&s.WarnAt, layer.WarnAt)
	s.Source = higher(s.Source, source)
}

func set[T Mode | int64 | Rate | float64](field, value *T) {
	if value != nil {
		*field = *value
	}
}

func higher(a, b string) string {
	for _, source := range [...]string{SourceStored, SourceResourceQuota, SourceOverride} {
		if a == source || b == source {
			return source
		}
	}
	return SourceRule
}

// takeShare turns a namespace's limits into those of its events.
func (s *stack) takeShare(share float64) {
	if share <= 0 {
		share = defaultEventsShare
	}
	s.MinBytes = 0
	// In integers, so that 10% of 1000 is 100 and the largest size stays exact.
	const million = 1_000_000
	parts := uint64(math.Round(min(share, 1) * million))
	for _, limit := range [...]*int64{&s.MaxBytes, &s.MaxKeys, &s.Rate.Bytes, &s.reserve} {
		if *limit > 0 {
			high, low := bits.Mul64(uint64(*limit), parts)
			scaled, _ := bits.Div64(high, low, million)
			*limit = max(int64(scaled), 1) // 0 would mean no room, or no reserve
		}
	}
}

func (s *stack) resolve() Limits {
	limits := s.Limits
	if s.MaxBytes != NoLimit { // which another layer may have lowered
		limits.MinBytes = min(s.MinBytes, s.MaxBytes)
	}
	limits.Delegated = s.bytesDelegated || s.keysDelegated
	switch limits.MaxConcurrency = max(s.MaxConcurrency, 0); {
	case s.Mode != Hard:
	case s.MaxConcurrency == 0:
		limits.Auto = AutoIfInnermost
	case s.MaxConcurrency == AutoSeats:
		limits.Auto = AutoAlways
	}
	limits.ForLeased = !s.Kubernetes && s.reserve != 0
	limits.ReserveSet = s.reserve != NoLimit
	switch {
	case s.reserve == 0:
		limits.ReserveOff = true
	case s.MaxBytes == NoLimit:
	case s.reserve > 0:
		limits.Reserve, limits.ObjectReserve = s.reserve, s.reserve
	default:
		limits.ObjectReserve = max(s.MaxBytes/10, leastDefaultReserve)
		if limits.Reserve = limits.ObjectReserve; limits.ForLeased {
			limits.Reserve = min(s.MaxBytes/10, mostLeasedReserve)
		}
	}
	return limits
}
