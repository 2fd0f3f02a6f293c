package admin

import (
	"cmp"
	"math"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// sumLimits adds up the byte limits of groups, which the rules made. grouped is
// the size of the keys that are in any of them.
func sumLimits(compiled *keyspace.Rules, groups []api.Group, grouped int64) api.LimitSum {
	rules := compiled.List()
	sums := make([]api.RuleSum, len(rules))
	held := map[string]int64{}
	byName := make(map[string]*api.RuleSum, len(rules))
	for i, rule := range rules {
		sums[i].Name = rule.Name
		byName[rule.Name] = &sums[i]
		for j, inner := range rules {
			if compiled.Encloses(i, j) && !compiled.Encloses(j, i) {
				sums[i].Encloses = append(sums[i].Encloses, inner.Name)
			}
		}
	}
	for _, g := range groups {
		sum := byName[g.Rule()]
		if sum == nil { // the rules changed after the groups were read
			continue
		}
		sum.Groups++
		held[sum.Name] += g.Bytes
		if g.MaxBytes == nil {
			sum.UnlimitedGroups++
		} else {
			sum.Bytes = saturatingAdd(sum.Bytes, *g.MaxBytes)
		}
	}
	markCrossing(compiled, sums, held, grouped)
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

// markCrossing leaves out a rule by resource type in favour of one by namespace.
// Neither lies within the other, but they divide the same keys in two ways, and it
// is the namespaces that are promised room.
func markCrossing(rules *keyspace.Rules, sums []api.RuleSum, held map[string]int64, grouped int64) {
	for i, rule := range rules.List() {
		k := rule.Kubernetes
		if k == nil || k.Per != keyspace.PerResource {
			continue
		}
		for j, other := range sums {
			// A rule that picks its keys may pick none of the other's. It surely
			// does pick some if both together hold more than there is.
			picks := len(k.Resources)+len(k.Namespaces)+len(k.ExceptNamespaces) > 0
			if other.Bytes > 0 && rules.Crosses(i, j) && (!picks || held[rule.Name]+held[other.Name] > grouped) {
				sums[i].Within = other.Name
				break
			}
		}
	}
}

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
			if outer != inner && sums[inner].Within == "" && sum.Within == "" && sum.Groups > 0 && sum.UnlimitedGroups == 0 && rules.Encloses(outer, inner) {
				sums[inner].Within = sum.Name
				break
			}
		}
	}
}
