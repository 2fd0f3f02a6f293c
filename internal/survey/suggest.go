package survey

import (
	"bytes"
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	headroom      = 2
	leastLimit    = 1 << 20
	mostPrefixes  = 20
	mostOverrides = 10
	leastTenants  = 3
)

// Suggestion is a set of rules for a keyspace.
type Suggestion struct {
	Rules            []keyspace.Rule
	Total, Ungrouped accounting.Usage // all keys, and those that Rules leave in no group
}

// Suggest returns warn-mode rules under which every group is at most half full.
func Suggest(index *accounting.Index) (Suggestion, error) {
	clusters, taken := findClusters(index), names{}
	suggested := slices.Concat(clusterRules(clusters, keyspace.PerCluster, taken), clusterRules(clusters, keyspace.PerNamespace, taken))
	withVolumes := map[string]bool{}
	plain := func(name, prefix string) keyspace.Rule {
		return keyspace.Rule{Name: taken.claim(name), Prefixes: []string{prefix}}
	}
	for _, node := range topPrefixes(index, clusters) {
		prefix := string(node.Path)
		if !node.IsPrefix() || prefix == keyspace.ReservedPrefix || overlaps(clusters, prefix) {
			continue
		}
		if node.isVolume() {
			if start := prefix[:strings.LastIndexByte(prefix, '/')+1]; !withVolumes[start] {
				withVolumes[start] = true
				suggested = append(suggested, plain("volumes", keyspace.Literal(start)+"{volume}"+keyspace.Literal(prefix[len(prefix)-1:])))
			}
			continue
		}
		// The rule around the tenants is what stops a client that invents new ones.
		around := plain(prefix, keyspace.Literal(prefix))
		suggested = append(suggested, around)
		if end, found := node.tenantsEnd(); found {
			suggested = append(suggested, plain(around.Name+"-each", keyspace.Literal(prefix)+"{name}"+keyspace.Literal(end)))
		}
	}

	compiled, err := keyspace.Compile(suggested)
	if err != nil {
		return Suggestion{}, err
	}
	ledger := accounting.NewLedger(compiled, index, 0)
	sizes := map[string]int64{}
	for group, usage := range ledger.Groups() {
		sizes[group] = usage.Bytes
	}
	total, ungrouped := ledger.Totals()
	return Suggestion{Fit(compiled, sizes), total, ungrouped}, nil
}

// Fit returns rules that have no limits yet in warn mode, with byte limits under
// which groups of the given sizes are at most half full.
func Fit(rules *keyspace.Rules, sizes map[string]int64) []keyspace.Rule {
	needs := map[string]map[string]int64{} // by rule, then by the rest of the group's name
	for group, bytes := range sizes {
		if bytes == 0 { // any read can invent such a group, and a crowd of them would set the common limit
			continue
		}
		owner, share := rules.Owner(group)
		rule, rest, _ := strings.Cut(owner, "/")
		if needs[rule] == nil {
			needs[rule] = map[string]int64{}
		}
		needs[rule][rest] = max(needs[rule][rest], int64(float64(bytes)/share))
	}
	fitted := rules.List()
	for i := range fitted {
		setLimits(&fitted[i], needs[fitted[i].Name])
	}
	return fitted
}

// topPrefixes returns the largest entries at the top of the tree. A family that
// holds a cluster, as "/team-" may, or only volumes, stands aside for its members.
func topPrefixes(index *accounting.Index, clusters []cluster) (top []*Node) {
	for _, node := range Tree(index, nil, 2, mostPrefixes).Children {
		volumes := len(node.Children) > 0 && !slices.ContainsFunc(node.Children, func(n *Node) bool { return !n.isVolume() })
		if (volumes || overlaps(clusters, string(node.Path))) && !bytes.HasSuffix(node.Path, []byte("/")) {
			top = append(top, node.Children...)
		} else {
			top = append(top, node)
		}
	}
	return top
}

func overlaps(clusters []cluster, prefix string) bool {
	return slices.ContainsFunc(clusters, func(c cluster) bool {
		return slices.ContainsFunc(c.roots, func(root string) bool {
			return strings.HasPrefix(root+"/", prefix) || strings.HasPrefix(prefix, root+"/")
		})
	})
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// setLimits gives the few largest groups overrides, so that one giant does not
// set the limit for everyone.
func setLimits(rule *keyspace.Rule, needs map[string]int64) {
	largest := slices.SortedFunc(maps.Keys(needs), func(a, b string) int {
		return cmp.Or(cmp.Compare(needs[b], needs[a]), cmp.Compare(a, b))
	})
	giants := min(len(largest)/leastTenants, mostOverrides)
	common := limitFor(0)
	if len(largest) > 0 {
		common = limitFor(needs[largest[giants]])
	}
	rule.Mode, rule.MaxBytes = new(keyspace.Warn), &common
	for _, name := range largest[:giants] {
		limit := limitFor(needs[name])
		if limit == common {
			break
		}
		override := keyspace.Override{Match: globEscaper.Replace(name), Settings: keyspace.Settings{MaxBytes: &limit}}
		if k := rule.Kubernetes; k != nil && slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
			return keyspace.SystemNamespace([]byte(part)) || k.Layout == keyspace.LayoutKCP && keyspace.SystemWorkspace(part)
		}) {
			// Naming it ends its exemption, and it should not turn hard along with the rule.
			override.Mode = new(keyspace.Warn)
		}
		rule.Overrides = append(rule.Overrides, override)
	}
}

// limitFor adds headroom and rounds up to a power of two.
func limitFor(bytes int64) int64 {
	return 1 << bits.Len64(uint64(max(bytes*headroom, leastLimit)-1))
}
