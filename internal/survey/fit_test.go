package survey

import (
	"fmt"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestFitLeavesEveryGroupRoomToDouble(t *testing.T) {
	compile := func(rules []keyspace.Rule) *keyspace.Rules {
		compiled, err := keyspace.Compile(rules)
		if err != nil {
			t.Fatal(err)
		}
		return compiled
	}
	peaks := map[string]int64{"ns/c/loud/events": 50 << 20, "ns/c/events": 9 << 20, "ns/c/kube-system": 70 << 20, "t/a*[": 30 << 20, "t/events": 5 << 20}
	for i := range 30 {
		peaks[fmt.Sprint("ns/c/", i)], peaks[fmt.Sprint("t/", i)] = 1000, 1000
	}
	policy := keyspace.Policy{Rules: compile(Fit(compile([]keyspace.Rule{
		{Name: "ns", Kubernetes: &keyspace.Kubernetes{Prefixes: []string{"/k/{cluster}"}, EventsShare: 0.1}},
		{Name: "t", Prefixes: []string{"/t/{x}/"}},
	}), peaks))}
	for group, peak := range peaks {
		if limit := policy.Limits(group).MaxBytes; limit < 2*peak || limit > max(4*peak, leastLimit) {
			t.Errorf("%s has a peak of %d and a limit of %d", group, peak, limit)
		}
	}
}

func TestGroupsThatWereOnlyReadDoNotMakeGiantsOfTheTenants(t *testing.T) {
	rules, err := keyspace.Compile([]keyspace.Rule{{Name: "t", Prefixes: []string{"/t/{x}/"}}})
	if err != nil {
		t.Fatal(err)
	}
	peaks := map[string]int64{"t/a": 30 << 20, "t/b": 30 << 20, "t/c": 30 << 20}
	for i := range 100 {
		peaks[fmt.Sprint("t/", i)] = 0
	}
	if rule := Fit(rules, peaks)[0]; *rule.MaxBytes != 64<<20 || len(rule.Overrides) > 0 {
		t.Errorf("got a limit of %d, and %d overrides", *rule.MaxBytes, len(rule.Overrides))
	}
}
