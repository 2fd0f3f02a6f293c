package config_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestConversionCarriesEverySetting(t *testing.T) {
	cfg, err := config.Parse([]byte(`quotas:
- name: ns
  kubernetes: {prefix: /k, per: namespace, events: 50%, except_resources: leases}
  mode: hard
  max_bytes: 1000
  max_keys: 10
  max_write_rate: 200/s
  warn_at: 7%
  max_concurrency: auto
  max_watchers: 3
  overrides: [{match: a, reserve: 60}]
- {name: kinds, kubernetes: {prefix: /k, per: resource, events: shared, resources: [events, leases], scope: namespaced, namespaces: "*", except_namespaces: other}}
- {name: rest, ranges: {start: /k, end: /l}, except: /k/events/}
`))
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := keyspace.Compile(cfg.Rules())
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(cfg.Quotas, config.NewRules(cfg.Rules())); diff != "" {
		t.Errorf("there and back (-want +got):\n%s", diff)
	}
	want := keyspace.Limits{Mode: keyspace.Hard, MaxBytes: 500, MaxKeys: 5, Rate: keyspace.Rate{Bytes: 100, Per: time.Second},
		Auto: keyspace.AutoAlways, MaxWatchers: 3,
		WarnAt: 0.07, Kubernetes: true, Reserve: 30, ObjectReserve: 30, ReserveSet: true, Source: keyspace.SourceOverride}
	if got := (keyspace.Policy{Rules: compiled}).Limits("ns/a/events"); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for key, want := range map[string]string{"/k/events/a/e": " ns/a/events kinds/events", "/k/leases/a/l": " kinds/leases rest"} {
		got := ""
		for _, m := range compiled.Match([]byte(key), new(keyspace.Matches)) {
			got += " " + string(m.Group)
		}
		if got != want {
			t.Errorf("%s is in %q, want %q", key, got, want)
		}
	}
}
