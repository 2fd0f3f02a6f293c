package api

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// openEnd ends a range that runs to the end of the keyspace.
const openEnd = "\x00"

// LimitSum says how many live bytes the limits of today's groups allow.
//
// Adding every limit would count a tenant once for itself and again for the
// rule around all tenants, so a rule that lies within another is left out.
// Rules that overlap only in part are both counted, which errs upward.
type LimitSum struct {
	Bytes int64 `json:"bytes"`
	// UnlimitedGroups have no byte limit of their own and none around them.
	UnlimitedGroups int       `json:"unlimited_groups"`
	Rules           []RuleSum `json:"rules"`
}

// RuleSum adds up the byte limits of one rule's groups.
type RuleSum struct {
	Name            string `json:"name"`
	Groups          int    `json:"groups"`
	Bytes           int64  `json:"bytes"`
	UnlimitedGroups int    `json:"unlimited_groups"`
	Within          string `json:"within,omitempty"` // the rule that is counted instead
}

// SumLimits adds up the byte limits of groups, which rules made.
func SumLimits(rules []keyspace.Rule, groups []Group) LimitSum {
	sums := make([]RuleSum, len(rules))
	byName := make(map[string]*RuleSum, len(rules))
	for i, rule := range rules {
		sums[i].Name = rule.Name
		byName[rule.Name] = &sums[i]
	}
	for _, g := range groups {
		sum := byName[g.Rule()]
		if sum == nil { // the rules changed after the groups were read
			continue
		}
		sum.Groups++
		if g.MaxBytes == nil {
			sum.UnlimitedGroups++
		} else {
			sum.Bytes = saturatingAdd(sum.Bytes, *g.MaxBytes)
		}
	}
	markEnclosed(rules, sums)

	total := LimitSum{Rules: sums}
	for _, sum := range sums {
		if sum.Within == "" {
			total.Bytes = saturatingAdd(total.Bytes, sum.Bytes)
			total.UnlimitedGroups += sum.UnlimitedGroups
		}
	}
	return total
}

func saturatingAdd(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

func markEnclosed(rules []keyspace.Rule, sums []RuleSum) {
	// Of two rules over the same keys the smaller binds, so the larger goes first.
	order := make([]int, len(rules))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(sums[b].UnlimitedGroups, sums[a].UnlimitedGroups), cmp.Compare(sums[b].Bytes, sums[a].Bytes))
	})
	for _, inner := range order {
		for outer := range rules {
			sum := &sums[outer]
			if outer != inner && sum.Within == "" && sum.Groups > 0 && sum.UnlimitedGroups == 0 && encloses(&rules[outer], &rules[inner]) {
				sums[inner].Within = sum.Name
				break
			}
		}
	}
}

// encloses reports whether outer plainly selects every key that inner does.
// When in doubt it says no.
func encloses(outer, inner *keyspace.Rule) bool {
	if len(outer.Except) > 0 {
		return false
	}
	patterns := outer.Prefixes
	if k := outer.Kubernetes; k != nil {
		if k.Per == keyspace.PerNamespace || len(k.Resources)+len(k.ExceptResources) > 0 || inner.Kubernetes == nil {
			return false
		}
		patterns = k.Roots()
	}
	covered := func(prefix string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return covers(pattern, prefix) })
	}
	prefixes := inner.Prefixes
	if inner.Kubernetes != nil {
		prefixes = inner.Kubernetes.Roots()
	}
	for _, prefix := range prefixes {
		if !covered(prefix) {
			return false
		}
	}
	for _, r := range inner.Ranges {
		within := func(o keyspace.Range) bool {
			return o.Start <= r.Start && (o.End == openEnd || r.End != openEnd && r.End <= o.End)
		}
		if !slices.ContainsFunc(outer.Ranges, within) && !covered(commonPrefix(r.Start, r.End)) {
			return false
		}
	}
	return true
}

// covers reports whether every key that matches prefix matches pattern.
func covers(pattern, prefix string) bool {
	for {
		want, patternRest, patternGoesOn := strings.Cut(pattern, "/")
		have, prefixRest, prefixGoesOn := strings.Cut(prefix, "/")
		switch {
		case !patternGoesOn && wildcard(want):
			return have != ""
		case !patternGoesOn:
			return want == "" || !wildcard(have) && strings.HasPrefix(have, want)
		case !prefixGoesOn, want != have && (!wildcard(want) || have == ""):
			return false
		}
		pattern, prefix = patternRest, prefixRest
	}
}

func wildcard(segment string) bool {
	return segment == "*" || strings.HasPrefix(segment, "{") && strings.HasSuffix(segment, "}")
}

func commonPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}
