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

func TestHardOverKubernetes(t *testing.T) {
	hard := keyspace.Settings{Mode: new(keyspace.Hard)}
	plain := func(name, prefix string, except ...string) rule {
		return rule{Name: name, Prefixes: []string{prefix}, Except: except, Settings: hard}
	}
	list := []rule{
		plain("registry", "/registry"), plain("team", "/registry/*/team-a/"), plain("everything", ""), plain("c1", "/c1/secrets/"),
		plain("spared", "/", "/registry", "/c1"), plain("billing", "/billing/"),
		{Name: "range", Ranges: []keyspace.Range{{Start: "/r", End: "/s"}}, Settings: hard},
		{Name: "watched", Prefixes: []string{"/registry/"}},
	}
	c1 := rule{Name: "k", Kubernetes: &kube{Prefixes: []string{"/c1"}}, Settings: hard}
	for name, test := range map[string]struct {
		rules, found []rule
		want         string
	}{
		"the usual prefix":     {rules: list, want: "registry team everything range"},
		"no sign of a cluster": {rules: list[2:7]},
		"a rule's prefix":      {rules: append(list[2:6:6], c1), want: "everything c1"},
		"a cluster in etcd":    {rules: list[2:6], found: []rule{c1}, want: "everything c1"},
	} {
		got := keyspace.Policy{Rules: compile(t, test.rules...)}.HardOverKubernetes(test.found)
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
