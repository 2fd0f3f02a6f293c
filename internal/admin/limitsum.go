package admin

import (
	"cmp"
	"math"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// sumLimits adds up the byte limits of groups, which the rules made.
func sumLimits(compiled *keyspace.Rules, groups []api.Group) api.LimitSum {
	rules := compiled.List()
	sums := make([]api.RuleSum, len(rules))
	byName := make(map[string]*api.RuleSum, len(rules))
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
	markEnclosed(compiled, sums)

	total := api.LimitSum{Rules: sums}
	for _, sum := range sums {
		if sum.Within == "" {
			total.Bytes = saturatingAdd(total.Bytes, sum.Bytes)
			total.UnlimitedGroups += sum.UnlimitedGroups
		}
	}
	return total
}

func saturatingAdd(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

func markEnclosed(rules *keyspace.Rules, sums []api.RuleSum) {
	// Of two rules over the same keys the smaller binds, so the larger goes first.
	order := make([]int, len(sums))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(sums[b].UnlimitedGroups, sums[a].UnlimitedGroups), cmp.Compare(sums[b].Bytes, sums[a].Bytes))
	})
	for _, inner := range order {
		for outer := range sums {
			sum := &sums[outer]
			if outer != inner && sum.Within == "" && sum.Groups > 0 && sum.UnlimitedGroups == 0 && rules.Encloses(outer, inner) {
				sums[inner].Within = sum.Name
				break
			}
		}
	}
}
