package keyspace_test

import (
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestScopeAndNamespaces(t *testing.T) {
	rules := compile(t,
		rule{Name: "cap", Kubernetes: &kube{Per: keyspace.PerCluster, Scope: keyspace.ScopeNamespaced, ExceptNamespaces: []string{"kube-*", "infra"}}},
		rule{Name: "global", Kubernetes: &kube{Per: keyspace.PerResource, Scope: keyspace.ScopeCluster}},
		rule{Name: "ci", Kubernetes: &kube{Per: keyspace.PerCluster, Namespaces: []string{"ci-*"}, ExceptNamespaces: []string{"ci-main"}}},
		rule{Name: "rest", Kubernetes: &kube{Per: keyspace.PerCluster, ExceptNamespaces: []string{"a"}}},
		rule{Name: "all", Kubernetes: &kube{Per: keyspace.PerCluster}},
	)
	expectGroups(t, rules, map[string]string{
		"/registry/pods/a/p":                   "cap all",
		"/registry/example.com/widgets/ci-1/w": "cap ci rest all",
		"/registry/pods/ci-main/p":             "cap rest all",
		"/registry/pods/kube-system/p":         "rest all",
		"/registry/pods/infra/p":               "rest all",
		"/registry/minions/n":                  "global/minions rest all",
		"/registry/namespaces/ci-1":            "global/namespaces rest all",
	})
	for outer, want := range []bool{false, false, false, false, true} {
		if got := rules.Encloses(outer, 4); got != want {
			t.Errorf("rule %d encloses every object: %v", outer, got)
		}
	}
	var buf keyspace.Matches
	key := []byte("/registry/pods/" + strings.Repeat("n", 63) + "/p")
	if n := testing.AllocsPerRun(10, func() { rules.Match(key, &buf) }); n > 0 {
		t.Errorf("a match allocates %v times", n)
	}
}
