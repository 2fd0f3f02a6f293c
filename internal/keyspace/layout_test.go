package keyspace_test

import (
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var identity = strings.Repeat("c0", 32)

func kcp(name string, per keyspace.Per) rule {
	return rule{Name: name, Kubernetes: &kube{Layout: keyspace.LayoutKCP, Per: per}}
}

func TestAWorkspaceIsACluster(t *testing.T) {
	rules := compile(t, kcp("w", keyspace.PerCluster), kcp("r", keyspace.PerResource), kcp("n", keyspace.PerNamespace))
	want := map[string]string{
		"/registry/core/configmaps/root:a/ns/x":                "w/root:a r/root:a/configmaps n/root:a/ns",
		"/registry/core/events/a/ns/x":                         "w/a r/a/events n/a/ns/events",
		"/registry/rbac.authorization.k8s.io/clusterroles/a/x": "w/a r/a/clusterroles",
		"/registry/x.io/events/customresources/a/ns/x":         "w/a r/a/x.io/events n/a/ns",
		"/registry/x.io/widgets/customresources/a/x":           "w/a r/a/x.io/widgets",
		"/registry/x.io/widgets/" + identity + "/a/x":          "w/a r/a/x.io/widgets",
		"/registry/apps/deployments/" + identity + "/a/ns/x":   "w/a r/a/deployments n/a/ns",
		"/registry/x.io/widgets/short/a/ns/x":                  "w/a r/a/x.io/widgets n/a/ns",
		"/registry/core/secrets/a/customresources/x":           "w/a r/a/secrets n/a/customresources",
		"/registry/x.io/widgets/customresources/a":             "", "/registry/core/secrets//x": "", "/registry/core/": "", "/registry/health": "",
	}
	expectGroups(t, rules, want)
	var buf keyspace.Matches
	for key := range want {
		matches := rules.Match([]byte(key), &buf)
		for i, m := range matches {
			if !rules.Makes(string(m.Group)) || i > 0 && m.Depth <= matches[i-1].Depth {
				t.Errorf("%s: %s is not made by its rule, or is no narrower than the group before", key, m.Group)
			}
		}
	}
	if len(rules.Fixed()) > 0 || !rules.Surrounds("w/a", "n/a/ns") || rules.Cluster("") != nil {
		t.Error("the rules are taken for those of one cluster")
	}
	if owner, _ := rules.Owner("n/a/ns/events"); owner != "n/a/ns" {
		t.Errorf("events belong to %s", owner)
	}
	if rules.SameGroups(compile(t, rule{Name: "w", Kubernetes: &kube{Per: keyspace.PerCluster}}, rules.List()[1], rules.List()[2])) {
		t.Error("a change of layout would not regroup the keys")
	}

	// A list takes seats only in the groups that hold all of it.
	for prefix, want := range map[string]int{
		"core/secrets/": 0, "x.io/widgets/customresources/": 0, "x.io/widgets/" + identity + "/": 0,
		"core/secrets/a/": 2, "x.io/widgets/" + identity + "/a/": 2, "core/secrets/a/ns/": 3,
	} {
		start := "/registry/" + prefix
		if got := rules.MatchSpan([]byte(start), []byte(start[:len(start)-1]+"0"), &buf); len(got) != want {
			t.Errorf("a list of %s lies in %d groups, want %d", prefix, len(got), want)
		}
	}
}

func TestKCPObjectsAreTreatedAsKubernetesOnes(t *testing.T) {
	ours, theirs := compile(t, kcp("n", keyspace.PerNamespace)), compile(t)
	var buf keyspace.Matches
	for key, twin := range map[string]string{
		"coordination.k8s.io/leases/a/kube-system/x":  "leases/kube-system/x",
		"coordination.k8s.io/leases/kube-system/ns/x": "leases/ns/x",
		"x.io/leases/customresources/a/kube-system/x": "x.io/leases/kube-system/x",
		"core/pods/" + identity + "/a/ns/x":           "pods/ns/x",
		"rbac.authorization.k8s.io/clusterroles/a/x":  "clusterroles/x",
		"masterleases/10.0.0.1":                       "masterleases/10.0.0.1",
		"health":                                      "health",
	} {
		key, twin := []byte("/registry/"+key), []byte("/registry/"+twin)
		pseudo := string(ours.PseudoGroup(key, &buf).Group)
		if ours.KindOf(key, &buf) != theirs.KindOf(twin, &buf) || ours.Urgent(key, &buf) != theirs.Urgent(twin, &buf) ||
			pseudo != string(theirs.PseudoGroup(twin, &buf).Group) {
			t.Errorf("%s differs from %s in class, urgency or pseudo-group", key, twin)
		}
	}

	// The brake names a crowd by this prefix, and queues system leases by root.
	roots := map[string]bool{}
	for _, crowd := range []string{"/registry/coordination.k8s.io/leases/a", "/registry/coordination.k8s.io/leases/b", "/registry/x.io/widgets/" + identity + "/a"} {
		key := crowd + "/kube-system/x"
		root, object := ours.Locate([]byte(key), &buf)
		if got := key[:len(root)+len(object.Resource)]; got != crowd || roots[string(root)] {
			t.Errorf("%s is in the crowd %s, with the root %s", key, got, root)
		}
		roots[string(root)] = true
	}
}

func TestSystemWorkspacesStayInWarnMode(t *testing.T) {
	r := kcp("w", keyspace.PerCluster)
	r.Mode, r.Overrides = new(keyspace.Hard), []keyspace.Override{{Match: "system:named"}, {Match: "system:*"}}
	policy := keyspace.Policy{Rules: compile(t, r), Stored: map[string]keyspace.Settings{"w/system:stored": {}}}
	for group, want := range map[string]keyspace.Mode{
		"w/root": keyspace.Warn, "w/system:bound-crds": keyspace.Warn,
		"w": keyspace.Hard, "w/root:a": keyspace.Hard, "w/system:named": keyspace.Hard, "w/system:stored": keyspace.Hard,
	} {
		if got := policy.Limits(group).Mode; got != want {
			t.Errorf("%s is in %s mode", group, got)
		}
	}
}

func TestKCPRulesThatCannotWork(t *testing.T) {
	for want, k := range map[string]kube{
		"spell it secrets":     {Resources: []string{"services", "x.io/widgets", "core/secrets"}},
		`"x.io" can match`:     {Resources: []string{"x.io"}},
		"combined with labels": {Per: keyspace.PerLabel, Label: "team"},
	} {
		k.Layout = keyspace.LayoutKCP
		if _, err := keyspace.Compile([]rule{{Name: "r", Kubernetes: &k}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAPrefixSpellsAnyByte(t *testing.T) {
	expectGroups(t, compile(t,
		rule{Name: "v", Prefixes: []string{"/{volume}{%FD}"}, Except: []string{"/*{%fd}{%00}"}},
		rule{Name: "plain", Prefixes: []string{"%FD", `\xfd`, "ý"}},
		rule{Name: "capture", Prefixes: []string{"c{0xFD}"}},
	), map[string]string{
		"/vol1\xfdA/\xfd": "v/vol1", "/vol1\xfd\x00": "", "/vol1ý": "", "/a/b\xfd": "",
		"%FD": "plain", `\xfd`: "plain", "ý": "plain", "\xfd": "", "cat": "capture/at",
	})
	for b := range 256 {
		prefix := string([]byte{'/', byte(b), '/'})
		expectGroups(t, compile(t, rule{Name: "r", Prefixes: []string{keyspace.Literal(prefix)}}),
			map[string]string{prefix + "k": "r", string([]byte{'/', byte(b + 1), '/'}): ""})
	}
	for _, bad := range []string{"{%F}", "{%FDFD}", "{%GG}", "{%FD", "{%}"} {
		if _, err := keyspace.Compile([]rule{{Name: "r", Prefixes: []string{bad}}}); err == nil || !strings.Contains(err.Error(), "as in {%FD}") {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}
