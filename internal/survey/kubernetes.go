package survey

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// marker is a key that kube-apiserver creates under its prefix when it first starts.
const marker = "/namespaces/kube-system"

// cluster is the keys of one API server.
type cluster struct {
	roots  []string // each without a final slash
	layout keyspace.Layout
}

// usualRoot counts with one common resource below it, since a partial copy may
// lack the marker. Any other root needs two.
const usualRoot = "/registry"

var commonResources = []string{"configmaps", "deployments", "events", "leases", "minions", "namespaces", "pods", "secrets", "serviceaccounts"}

// commonResourceAfter finds the first common resource that directly follows mark in key, and
// has at least so many segments after it. It returns where mark begins, or -1.
func commonResourceAfter(key []byte, mark string, segments int) (at int, resource string) {
	if at = bytes.Index(key, []byte(mark)); at >= 0 {
		name, tail, found := bytes.Cut(key[at+len(mark):], []byte("/"))
		if i := slices.Index(commonResources, string(name)); i >= 0 && found && bytes.Count(tail, []byte("/")) >= segments-1 {
			return at, commonResources[i]
		}
	}
	return -1, ""
}

// findRoots returns the layout of each prefix that looks like an API server's.
func findRoots(index *accounting.Index) map[string]keyspace.Layout {
	marked := map[string]keyspace.Layout{}
	found := map[string]keyspace.Layout{}
	seen := [...]map[string]string{keyspace.LayoutKubernetes: {}, keyspace.LayoutKCP: {}} // the first resource, by root
	see := func(root []byte, layout keyspace.Layout, resource string) {
		switch first, again := seen[layout][string(root)]; {
		case !again && string(root) != usualRoot:
			seen[layout][string(root)] = resource
		case first != resource:
			if was, known := found[string(root)]; !known || was < layout {
				found[string(root)] = layout
			}
		}
	}
	var worker nap.Worker
	for key := range index.Range([]byte("/"), []byte("0")) {
		worker.Step()
		if root, ok := bytes.CutSuffix(key, []byte(marker)); ok {
			marked[string(root)] = keyspace.LayoutKubernetes
		}
		if at, resource := commonResourceAfter(key, usualRoot+"/", 1); at >= 0 {
			see(key[:at+len(usualRoot)], keyspace.LayoutKubernetes, resource)
		} else if at, resource := commonResourceAfter(key, "/core/", 2); at >= 0 {
			see(key[:at], keyspace.LayoutKCP, resource)
		}
	}
	maps.Copy(found, marked)
	maps.DeleteFunc(found, func(root string, _ keyspace.Layout) bool { return !spellable(root) })
	return found
}

func findClusters(index *accounting.Index) []cluster { return clustersAt(findRoots(index), index) }

func clustersAt(layouts map[string]keyspace.Layout, index *accounting.Index) (clusters []cluster) {
	for _, root := range slices.SortedFunc(maps.Keys(layouts), func(a, b string) int { return cmp.Compare(a+"/", b+"/") }) {
		// Within a cluster, the marker is an object in a namespace called "namespaces".
		if n := len(clusters); n > 0 && strings.HasPrefix(root+"/", clusters[n-1].roots[0]+"/") {
			continue
		}
		found := cluster{[]string{root}, layouts[root]}
		if root == "/kubernetes.io" && hasPrefix(index, "/openshift.io/") {
			found.roots = append(found.roots, "/openshift.io")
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
// rule per resource, and for kcp one per workspace, with no limits.
func KubernetesRules(index *accounting.Index) []keyspace.Rule {
	clusters, taken := findClusters(index), names{}
	return slices.Concat(clusterRules(clusters, keyspace.PerCluster, taken), clusterRules(clusters, keyspace.PerNamespace, taken),
		clusterRules(clusters, keyspace.PerResource, taken))
}

func clusterRules(clusters []cluster, per keyspace.Per, taken names) []keyspace.Rule {
	var rules []keyspace.Rule
	for _, c := range clusters {
		name := per.String() + "s"
		if per == keyspace.PerCluster {
			if name = "workspaces"; c.layout != keyspace.LayoutKCP {
				continue
			}
		}
		if len(clusters) > 1 {
			name += c.roots[0]
		}
		prefixes := slices.Clone(c.roots)
		prefixes[0] = cmp.Or(prefixes[0], "/")
		rules = append(rules, keyspace.Rule{Name: taken.claim(name), Kubernetes: &keyspace.Kubernetes{Prefixes: prefixes, Layout: c.layout, Per: per}})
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
