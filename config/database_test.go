package config_test

import (
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestDatabaseSection(t *testing.T) {
	for text, want := range map[string]keyspace.Database{
		"replicas: 1":               {ByRules: true, TightAt: 0.75},
		"database: {tight_at: 10%}": {ByRules: true, TightAt: 0.1},
		"database: {mode: warn}":    {Mode: keyspace.Warn, TightAt: 0.75},
		"database: {mode: Hard, quota: 8GiB, tight_at: 95%}": {Mode: keyspace.Hard, Quota: 8 << 30, TightAt: 0.95},
	} {
		if cfg, err := load(t, "q.yaml", text, nil); err != nil || cfg.Brake() != want {
			t.Errorf("%s: got %+v, %v; want %+v", text, cfg, err, want)
		}
	}
	for setting, want := range map[string]string{
		"tight_at: 9%":  "tight_at: 9% is not from 10% to 95%",
		"tight_at: 96%": "tight_at: 96% is not from 10% to 95%",
		"tight_at: 0.8": `tight_at: "0.8" is not a percentage`,
		"quota: 0":      "quota: 0B is less than 1MiB",
		"quota: 8":      "quota: 8B is less than 1MiB",
		"quota: -1":     `quota: size "-1" is negative`,
		"quota: lots":   `quota: "lots" is not a size`,
		"mode: on":      `mode: "on" is not warn or hard`,
	} {
		_, err := load(t, "q.yaml", "replicas: 1\ndatabase:\n  "+setting+"\n", nil)
		if want = "q.yaml:3: database." + want; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", setting, err, want)
		}
	}
}

func TestDatabaseSectionFromVariables(t *testing.T) {
	t.Setenv("QUOTAPROXY_DATABASE_MODE", "hard")
	t.Setenv("QUOTAPROXY_DATABASE_QUOTA", "4GiB")
	t.Setenv("QUOTAPROXY_DATABASE_TIGHT_AT", "50%")
	want := keyspace.Database{Mode: keyspace.Hard, Quota: 4 << 30, TightAt: 0.5}
	if cfg, err := load(t, "q.yaml", "replicas: 1", nil); err != nil || cfg.Brake() != want {
		t.Errorf("got %+v, %v; want %+v", cfg, err, want)
	}
}
