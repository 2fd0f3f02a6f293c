package survey

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// mostMisfits bounds a report, since clients can invent what looks like clusters.
const mostMisfits = 10

// Misfits returns a sentence for each rule that is valid but misreads the keys,
// with what to write instead. It walks the index a few times.
func Misfits(rules *keyspace.Rules, index *accounting.Index) []string {
	texts := slices.Concat(misreadClusters(rules, index), misspelledBytes(rules, index))
	return texts[:min(len(texts), mostMisfits)]
}

// CanMisfit reports whether Misfits has anything to look for.
func CanMisfit(rules *keyspace.Rules) bool {
	return slices.ContainsFunc(rules.List(), func(r keyspace.Rule) bool {
		return r.Kubernetes != nil || !slices.Equal(asBytes(r.Prefixes), r.Prefixes)
	})
}

func misreadClusters(rules *keyspace.Rules, index *accounting.Index) (texts []string) {
	told := map[string]bool{} // a pattern may misread a thousand clusters in the same way
	tell := func(rule *keyspace.Rule, c cluster, fault, prefix string) {
		remedy := fmt.Sprintf("prefix: %q", cmp.Or(strings.TrimSuffix(prefix, "/"), "/"))
		if c.layout == keyspace.LayoutKCP {
			remedy += " with layout: kcp"
		} else if rule.Kubernetes.Layout != c.layout {
			remedy += " with no layout"
		}
		if !told[rule.Name+remedy] {
			told[rule.Name+remedy] = true
			texts = append(texts, fmt.Sprintf("The rule %s does not fit the keys under %s/, so it %s. They would fit %s.",
				rule.Name, keyspace.Shorten(c.roots[0]), fault, keyspace.Shorten(remedy)))
		}
	}
	const misreads = "takes the wrong parts of them for resources and namespaces"

	roots := findRoots(index)
	clusters := clustersAt(roots, index)
	reaches := map[string]bool{} // the rules that lie at or above some root
	for root := range roots {
		for _, found := range rules.RootsOf([]byte(root + "/")) {
			reaches[found.Rule.Name] = true
		}
	}
	var unruled []cluster
	for _, c := range clusters {
		root := c.roots[0] + "/"
		over := rules.RootsOf([]byte(root))
		if len(over) == 0 {
			unruled = append(unruled, c)
		}
		for _, found := range over {
			if found.Length < len(root) || found.Rule.Kubernetes.Layout != c.layout {
				tell(found.Rule, c, misreads, found.Prefix+root[found.Length:])
			}
		}
	}

	// What is left has a prefix that goes too deep, or is beside the keys, or is for
	// a cluster that is yet to come or that cannot be recognised.
	var strays, probes []keyspace.Rule
	for _, rule := range rules.List() {
		if rule.Kubernetes != nil && !reaches[rule.Name] && len(clusters) > 0 {
			strays, probes = append(strays, rule), append(probes, keyspace.Rule{Name: rule.Name, Prefixes: rule.Kubernetes.Roots(), Except: rule.Except})
		}
	}
	first := firstKeys(probes, index)
	for _, rule := range strays {
		key := first[rule.Name]
		if i := slices.IndexFunc(clusters, func(c cluster) bool { return strings.HasPrefix(key, c.roots[0]+"/") }); i >= 0 {
			tell(&rule, clusters[i], misreads, clusters[i].roots[0])
		} else if key == "" && len(unruled) > 0 {
			tell(&rule, unruled[0], "selects nothing", unruled[0].roots[0])
		}
	}
	return texts
}

// misspelledBytes finds prefixes such as "\xfd", which YAML reads as the letter ý.
// That may be what was meant, so only the keys can tell.
func misspelledBytes(rules *keyspace.Rules, index *accounting.Index) (texts []string) {
	var written, meant []keyspace.Rule
	for _, rule := range rules.List() {
		if respelled := asBytes(rule.Prefixes); !slices.Equal(respelled, rule.Prefixes) {
			written = append(written, keyspace.Rule{Name: rule.Name, Prefixes: rule.Prefixes})
			meant = append(meant, keyspace.Rule{Name: rule.Name, Prefixes: respelled})
		}
	}
	selects, would := firstKeys(written, index), firstKeys(meant, index)
	for _, rule := range meant {
		if selects[rule.Name] == "" && would[rule.Name] != "" {
			texts = append(texts, fmt.Sprintf(`The prefixes of the rule %s select nothing: an escape such as "\xfd" gives a letter of two bytes. Keys would fit prefixes: %s.`,
				rule.Name, keyspace.Shorten(strings.ReplaceAll(fmt.Sprintf("%q", rule.Prefixes), `" "`, `", "`))))
		}
	}
	return texts
}

// asBytes spells each character from U+0080 to U+00FF as the byte of that number.
func asBytes(prefixes []string) (respelled []string) {
	for _, prefix := range prefixes {
		for _, r := range prefix {
			if r >= 0x80 && r <= 0xff {
				prefix = strings.ReplaceAll(prefix, string(r), keyspace.Literal(string([]byte{byte(r)})))
			}
		}
		respelled = append(respelled, prefix)
	}
	return respelled
}

// firstKeys returns the first key that each rule selects, by the rule's name.
func firstKeys(rules []keyspace.Rule, index *accounting.Index) map[string]string {
	first := map[string]string{}
	compiled, err := keyspace.Compile(rules)
	if err != nil { // they come from valid rules, and this is only advice
		return first
	}
	var buf keyspace.Matches
	var worker nap.Worker
	for key := range index.Range(nil, nil) {
		if worker.Step(); len(first) == len(rules) {
			break
		}
		for _, m := range compiled.Match(key, &buf) {
			if name, _, _ := bytes.Cut(m.Group, []byte("/")); first[string(name)] == "" {
				first[string(name)] = string(key)
			}
		}
	}
	return first
}
