package keyspace_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

type settings = keyspace.Settings

func maxBytes(n int64) settings { return settings{MaxBytes: &n} }

func expectLimits(t *testing.T, p keyspace.Policy, want map[string]string) {
	t.Helper()
	for group, summary := range want {
		l := p.Limits(group)
		if got := fmt.Sprintf("%s %d %d %s", l.Mode, l.MaxBytes, l.MaxKeys, l.Source); got != summary {
			t.Errorf("%s: got %q, want %q", group, got, summary)
		}
	}
}

var hard = settings{Mode: new(keyspace.Hard), MaxBytes: new(int64(1000)), MaxKeys: new(int64(100))}

func TestPrecedence(t *testing.T) {
	p := keyspace.Policy{
		Rules: compile(t, rule{Name: "ns", Kubernetes: &kube{}, Settings: hard, Overrides: []keyspace.Override{
			{Match: "ci-1", Settings: maxBytes(40)},
			{Match: "ci-*", Settings: maxBytes(80)},
			{Match: "ci-2", Settings: maxBytes(120)},
			{Match: "lax", Settings: settings{Mode: new(keyspace.Warn)}},
			{Match: "loud/events", Settings: maxBytes(7)},
			{Match: "kube-public", Settings: maxBytes(400)},
			{Match: "kube-*", Settings: hard},
		}}),
		Quotas: map[string]keyspace.NamespaceQuota{
			"ns/ci-3": {MaxBytes: 200, MaxKeys: keyspace.NoLimit},
			"ns/ci-4": {MaxBytes: 200, MaxKeys: 0},
		},
		Stored: map[string]settings{"ns/ci-4": maxBytes(4000), "ns/b/events": maxBytes(9)},
	}
	expectLimits(t, p, map[string]string{
		"ns/a": "hard 1000 100 rule", "ns/a/events": "hard 250 25 rule",
		"ns/events": "hard 1000 100 rule", "ns/events/events": "hard 250 25 rule",
		"ns/ci-1": "hard 40 100 override", "ns/ci-2": "hard 80 100 override", "ns/ci-2/events": "hard 20 25 override",
		"ns/ci-3": "hard 200 100 resourcequota", "ns/ci-3/events": "hard 50 25 resourcequota",
		"ns/ci-4": "hard 4000 0 stored override", "ns/ci-4/events": "hard 1000 0 stored override",
		"ns/lax/events": "warn 250 25 override", "ns/loud/events": "hard 7 25 override", "ns/b/events": "hard 9 25 stored override",
		"ns/kube-system": "warn 1000 100 override", "ns/kube-system/events": "warn 250 25 override",
		"ns/kube-public": "hard 400 100 override", "ns/kube-public/events": "hard 100 25 override",
		"other/a": "warn -1 -1 ", "": "warn -1 -1 ",
	})

	p.Stored["ns"] = maxBytes(2000)
	expectLimits(t, p, map[string]string{"ns/a": "hard 2000 100 stored override", "ns/ci-1": "hard 40 100 override"})
	p.AllWarn = true
	expectLimits(t, p, map[string]string{"ns/ci-4": "warn 4000 0 stored override"})
}

func TestNamesThatOnlyLookSpecial(t *testing.T) {
	hosted := []string{"/{cluster}"}
	expectLimits(t, keyspace.Policy{Rules: compile(t,
		rule{Name: "hosted", Kubernetes: &kube{Prefixes: hosted, EventsShare: 0.1}, Settings: hard,
			Overrides: []keyspace.Override{{Match: "*/kube-public"}}},
		rule{Name: "clusters", Kubernetes: &kube{Prefixes: hosted, Per: keyspace.PerCluster}, Settings: hard},
		rule{Name: "kinds", Kubernetes: &kube{Per: keyspace.PerResource}, Settings: hard},
		rule{Name: "plain", Prefixes: []string{"/{a}/{b}/"}, Settings: hard},
	)}, map[string]string{
		"hosted/events/events": "hard 1000 100 rule", "hosted/events/events/events": "hard 100 10 rule",
		"hosted/kube-system/a": "hard 1000 100 rule", "hosted/c1/kube-system": "warn 1000 100 rule",
		"hosted/c1/kube-public": "hard 1000 100 override", "clusters/kube-system": "hard 1000 100 rule",
		"kinds/x.io/events": "hard 1000 100 rule", "plain/kube-system/events": "hard 1000 100 rule",
	})
}

func TestReserveAndRate(t *testing.T) {
	p := keyspace.Policy{
		Rules: compile(t,
			rule{Name: "ns", Kubernetes: &kube{}, Settings: settings{Rate: &keyspace.Rate{Bytes: 4 << 20, Per: time.Minute}}},
			rule{Name: "plain", Prefixes: []string{"/{name}/"}, Settings: hard}),
		Stored: map[string]settings{
			"ns/small": maxBytes(1000), "ns/large": maxBytes(100 << 20),
			"ns/set":      {MaxBytes: new(int64(1000)), Reserve: new(int64(400))},
			"plain/large": maxBytes(100 << 20),
			"ns/off":      {MaxBytes: new(int64(1000)), Reserve: new(int64(0))},
		},
	}
	for group, want := range map[string]int64{
		"ns/unlimited": 0, "ns/small": 192 << 10, "ns/large": 10 << 20, "ns/large/events": 10 << 18,
		"ns/set": 400, "ns/set/events": 100, "ns/off": 0, "plain/a": 100, "plain/large": 64 << 10,
	} {
		if l := p.Limits(group); l.Reserve != want || l.ReserveOff != (group == "ns/off") || l.Kubernetes == (group[0] == 'p') || l.WarnAt != 0.8 {
			t.Errorf("%s: %+v, want a reserve of %d", group, l, want)
		}
	}
	if got := p.Limits("ns/a/events").Rate.String(); got != "1MiB/min" {
		t.Errorf("the events' rate is %s", got)
	}
}
