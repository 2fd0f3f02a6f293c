package keyspace

import "testing"

func TestPseudoGroups(t *testing.T) {
	rules, err := Compile([]Rule{
		{Name: "ns", Kubernetes: &Kubernetes{Prefixes: []string{"/clusters/{cluster}"}}},
		{Name: "apps", Prefixes: []string{"/apps/{app}/"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	var buf Matches
	for key, want := range map[string]struct{ group, resource, namespace string }{
		"/clusters/a/minions/node-1":       {"(ungrouped)/minions", "minions", ""},
		"/clusters/b/x.io/reports/r":       {"(ungrouped)/x.io/reports", "x.io/reports", ""},
		"/registry/leases/kube-system/kcm": {"(ungrouped)/leases", "leases", "kube-system"},
		"/registry/a\nb/c":                 {"(ungrouped)/a%0Ab", "a\nb", ""},
		"/registry/":                       {group: "(ungrouped)/registry"},
		"/calico/ipam/v2":                  {group: "(ungrouped)/calico"},
		"calico/ipam":                      {group: "(ungrouped)/calico"},
		"/loose":                           {group: Ungrouped},
		"/apps/loose":                      {group: "(ungrouped)/apps"},
		"compact_rev_key":                  {group: Ungrouped},
		ReservedPrefix + "rules/a":         {group: "(ungrouped)/quotaproxy"},
	} {
		key := []byte(key)
		if matches := rules.Match(key, &buf); len(matches) > 0 {
			t.Fatalf("%q is in %s", key, matches[0].Group)
		}
		m := rules.PseudoGroup(key, &buf)
		if string(m.Group) != want.group || string(m.Object.Resource) != want.resource || string(m.Object.Namespace) != want.namespace {
			t.Errorf("%q: %s (%s), want %q", key, m.Group, m.Object.Resource, want)
		}
		if !IsPseudoGroup(want.group) || rules.Makes(want.group) {
			t.Errorf("%s passes for a group", want.group)
		}
		if n := testing.AllocsPerRun(10, func() { rules.PseudoGroup(key, &buf) }); n != 0 {
			t.Errorf("%q: %v allocations", key, n)
		}
	}
	if _, err := Compile([]Rule{{Name: Ungrouped, Prefixes: []string{"/"}}}); err == nil {
		t.Errorf("a rule may be named %s", Ungrouped)
	}
}
