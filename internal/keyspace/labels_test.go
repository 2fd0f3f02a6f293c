package keyspace_test

import (
	"slices"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func hardBytes(n int64) keyspace.Settings {
	return keyspace.Settings{Mode: new(keyspace.Hard), MaxBytes: &n}
}

var labelled = keyspace.Labels{
	"a": {"team": "x", "plan": "large"}, "b": {"team": "x"}, "ci-1": {"team": "", "plan": "xl"},
	"events": {"team": "events"}, "kube-system": {"team": "x", "plan": "large"},
}

func TestPerLabel(t *testing.T) {
	bare := compile(t, rule{Name: "teams", Kubernetes: &kube{Per: keyspace.PerLabel, Label: "team"}, Settings: hardBytes(1000),
		Overrides: []keyspace.Override{{Match: "x", Settings: hardBytes(2000)}}})
	rules := bare.WithLabels(labelled)
	expectGroups(t, rules, map[string]string{
		"/registry/pods/a/p": "teams/x", "/registry/example.com/widgets/b/w": "teams/x", "/registry/events/a/e": "teams/x/events",
		"/registry/pods/ci-1/p": "", "/registry/pods/other/p": "", "/registry/namespaces/a": "",
		"/registry/pods/events/p": "teams/events", "/registry/pods/kube-system/p": "teams/kube-system", "/registry/pods/kube-public/p": "",
	})
	policy := keyspace.Policy{Rules: rules}
	for group, want := range map[string]struct {
		bytes      int64
		mode       keyspace.Mode
		namespaces []string
	}{
		"teams/x":           {2000, keyspace.Hard, []string{"a", "b"}},
		"teams/x/events":    {500, keyspace.Hard, []string{"a", "b"}},
		"teams/events":      {1000, keyspace.Hard, []string{"events"}},
		"teams/kube-system": {1000, keyspace.Warn, []string{"kube-system"}},
	} {
		got, namespaces := policy.Limits(group), rules.NamespacesOf(group)
		if got.MaxBytes != want.bytes || got.Mode != want.mode || !slices.Equal(namespaces, want.namespaces) || !rules.Makes(group) {
			t.Errorf("%s has %+v and the namespaces %q", group, got, namespaces)
		}
	}
	if rules.SameGroups(bare) || !rules.SameGroups(bare.WithLabels(labelled)) {
		t.Error("SameGroups does not go by the labels")
	}
	var buf keyspace.Matches
	key := []byte("/registry/pods/a/p")
	if n := testing.AllocsPerRun(10, func() { rules.Match(key, &buf) }); n > 0 {
		t.Errorf("a match allocates %v times", n)
	}
}

func TestOverridesByLabel(t *testing.T) {
	bare := compile(t, rule{Name: "ns", Kubernetes: &kube{}, Settings: hardBytes(1000), Overrides: []keyspace.Override{
		{Match: "ci-*", Labels: "plan=xl", Settings: hardBytes(3000)},
		{Match: "b", Labels: "plan", Settings: hardBytes(1)},
		{Match: "b", Settings: hardBytes(4000)},
		{Labels: "plan in (large, xl)", Settings: hardBytes(8000)},
		{Match: "a", Settings: hardBytes(2)},
		{Labels: "!team", Settings: hardBytes(100)},
	}})
	policy := keyspace.Policy{Rules: bare.WithLabels(labelled)}
	for group, want := range map[string]int64{
		"ns/a": 8000, "ns/a/events": 2000, "ns/b": 4000, "ns/ci-1": 3000, "ns/events": 1000, "ns/other": 100, "ns/kube-system": 8000,
	} {
		if got := policy.Limits(group); got.MaxBytes != want || (got.Mode == keyspace.Warn) != (group == "ns/kube-system") {
			t.Errorf("%s has %+v, want %d bytes", group, got, want)
		}
	}
	if !policy.Limits("ns/a").Delegated || policy.Limits("ns/b").Delegated {
		t.Error("only a limit that a label chose is delegated")
	}
	if keys := bare.LabelKeys(); !policy.Rules.SameGroups(bare) || !slices.Equal(keys, []string{"plan", "team"}) {
		t.Errorf("plans change groups, or the rules read %q", keys)
	}
}
