package config_test

import "testing"

func TestNullClearsWhatAMergeBroughtIn(t *testing.T) {
	cfg, err := load(t, "q.yaml", `
<<: {apiserver: {rule: a}}
apiserver: null
quotas:
- &a {name: a, kubernetes: {}, max_bytes: 1MiB, max_write_rate: 1MiB/min}
- {<<: *a, name: b, prefixes: /b, kubernetes: null, max_bytes: ~, max_write_rate: null}`, nil)
	if err != nil {
		t.Fatal(err)
	}
	if b := cfg.Quotas[1]; cfg.APIServer != nil || b.Kubernetes != nil || b.MaxBytes != nil || b.MaxWriteRate != nil {
		t.Errorf("apiserver is %+v, and the rule %+v", cfg.APIServer, b)
	}
}
