package api

import (
	"cmp"
	"math"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Limit gives a limit its public shape, in which no limit is nil.
func Limit(n int64) *int64 {
	if n == keyspace.NoLimit {
		return nil
	}
	return &n
}

// NewRate gives a rate its public shape, in which no limit is nil.
func NewRate(r keyspace.Rate) *Rate {
	if r.Per == 0 {
		return nil
	}
	return &Rate{Bytes: r.Bytes, PerSeconds: r.Per.Seconds()}
}

// Rule returns the name of the rule that made the group.
func (g Group) Rule() string {
	rule, _, _ := strings.Cut(g.Name, "/")
	return rule
}

// Fullness is 1 at the nearer limit, and negative for a group with no limit.
func (g Group) Fullness() float64 {
	return max(Fraction(g.Bytes, g.MaxBytes), Fraction(g.Keys, g.MaxKeys))
}

// Fraction returns used/limit, or -1 with no limit. A limit of 0 is full from the start.
func Fraction(used int64, limit *int64) float64 {
	switch {
	case limit == nil:
		return -1
	case *limit > 0:
		return float64(used) / float64(*limit)
	case used > 0:
		return math.Inf(1)
	}
	return 1
}

// History returns HistoryBytes, or 0 if that is not known.
func (g Group) History() int64 { return *cmp.Or(g.HistoryBytes, new(int64)) }

// troubled reports whether the group is full, or its calls wait, or lately did not fit.
func (g Group) troubled() bool {
	return g.Fullness() >= 1 || g.Load.Queued() > 0 || g.LastRefusal != nil && g.LastRefusal.Recent
}

func (g Group) trouble() int {
	switch {
	case g.Heavy:
		return 2
	case g.troubled():
		return 1
	}
	return 0
}

// TroubledFirst is FullestFirst, with heavy groups in front and then the troubled,
// since they are held back however empty they are.
func TroubledFirst(a, b Group) int {
	return cmp.Or(cmp.Compare(b.trouble(), a.trouble()), FullestFirst(a, b))
}

// FullestFirst orders groups by fullness, then size, then name.
func FullestFirst(a, b Group) int {
	return cmp.Or(cmp.Compare(b.Fullness(), a.Fullness()), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
}

// NewLabels returns an Explanation's NamespaceLabels.
func NewLabels(rules *keyspace.Rules, key []byte) map[string]*string {
	namespace := rules.ObjectOf(key).Namespace
	if namespace == nil {
		return nil
	}
	labels := map[string]*string{}
	for _, name := range rules.LabelKeys() {
		labels[name] = nil
		if value, has := rules.Labels()[string(namespace)][name]; has {
			labels[name] = &value
		}
	}
	return labels
}
