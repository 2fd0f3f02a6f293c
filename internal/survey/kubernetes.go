package survey

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// marker is a key that kube-apiserver creates under its prefix when it first starts.
const marker = "/namespaces/kube-system"

// A cluster is the roots of one Kubernetes cluster, each without a final slash.
type cluster []string

func findClusters(index *accounting.Index) []cluster {
	var roots []string
	// The usual prefix counts without the marker, which a partial copy may lack.
	if slices.ContainsFunc([]string{"configmaps", "deployments", "events", "leases", "minions", "namespaces", "pods", "secrets"},
		func(resource string) bool { return hasPrefix(index, "/registry/"+resource+"/") }) {
		roots = append(roots, "/registry")
	}
	for key := range index.Range([]byte("/"), []byte("0")) {
		if root, ok := bytes.CutSuffix(key, []byte(marker)); ok && spellable(string(root)) {
			roots = append(roots, string(root))
		}
	}
	slices.SortFunc(roots, func(a, b string) int { return cmp.Compare(a+"/", b+"/") })

	var clusters []cluster
	for _, root := range roots {
		// Within a cluster, the marker is an object in a namespace called "namespaces".
		if n := len(clusters); n > 0 && strings.HasPrefix(root+"/", clusters[n-1][0]+"/") {
			continue
		}
		found := cluster{root}
		if root == "/kubernetes.io" && hasPrefix(index, "/openshift.io/") {
			found = append(found, "/openshift.io")
		}
		clusters = append(clusters, found)
	}
	return clusters
}

func hasPrefix(index *accounting.Index, prefix string) bool {
	for key := range index.Range([]byte(prefix), nil) {
		return bytes.HasPrefix(key, []byte(prefix))
	}
	return false
}

// spellable reports whether a rule can name this prefix as plain text.
func spellable(prefix string) bool {
	return !strings.ContainsAny(prefix, "{}*") && keyspace.Escape([]byte(prefix)) == prefix
}

// KubernetesRules returns, for each cluster found, a rule per namespace and a
// rule per resource, with no limits.
func KubernetesRules(index *accounting.Index) []keyspace.Rule {
	clusters, taken := findClusters(index), names{}
	return append(clusterRules(clusters, keyspace.PerNamespace, taken), clusterRules(clusters, keyspace.PerResource, taken)...)
}

func clusterRules(clusters []cluster, per keyspace.Per, taken names) []keyspace.Rule {
	var rules []keyspace.Rule
	for _, roots := range clusters {
		name := per.String() + "s"
		if len(clusters) > 1 {
			name += roots[0]
		}
		prefixes := slices.Clone(roots)
		prefixes[0] = cmp.Or(prefixes[0], "/")
		rules = append(rules, keyspace.Rule{Name: taken.claim(name), Kubernetes: &keyspace.Kubernetes{Prefixes: prefixes, Per: per}})
	}
	return rules
}

// names hands out valid rule names, each once.
type names map[string]bool

var notInNames = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

func (taken names) claim(text string) string {
	base := cmp.Or(strings.Trim(notInNames.ReplaceAllString(text, "-"), "-."), "keys")
	name := base
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	taken[name] = true
	return name
}
