package config_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/config"
)

const sharedIdentity = `
tls: {cert_file: a, key_file: b, client_ca_file: c}
etcd:
  tls: {cert_file: d, key_file: e}
  forward: {identity: shared}
`

func TestReclaimSection(t *testing.T) {
	const auto, login = "database: {reclaim: {auto: true}}\n", "  username: root\n  password_file: f\n"
	for text, want := range map[string]struct {
		auto bool
		keep time.Duration
	}{
		"replicas: 1": {false, 10 * time.Minute},
		auto:          {true, 10 * time.Minute},
		"database: {reclaim: {auto: on, keep: 1h}}":   {true, time.Hour},
		"database: {reclaim: {keep: 90s}}":            {false, 90 * time.Second},
		auto + sharedIdentity:                         {true, 10 * time.Minute},
		auto + "listen: off" + sharedIdentity + login: {true, 10 * time.Minute},
	} {
		cfg, err := config.Parse([]byte(text))
		if err != nil || cfg.Database.Reclaim.Auto != want.auto || cfg.Database.Reclaim.Kept() != want.keep {
			t.Fatalf("%s: got %+v, %v; want %+v", text, cfg, err, want)
		}
		written, _ := json.Marshal(cfg)
		if again, err := config.Parse(written); err != nil || !reflect.DeepEqual(again.Database, cfg.Database) {
			t.Errorf("%s was written as %s: %v", text, written, err)
		}
	}
	for text, want := range map[string]string{
		"database: {reclaim: {keep: 0s}}":     "database.reclaim.keep: 0s is less than 1s",
		"database: {reclaim: {keep: 1000}}":   "database.reclaim.keep: ",
		"database: {reclaim: {auto: always}}": `database.reclaim.auto: "always" is not true or false`,
		"database: {reclaim: true}":           "database.reclaim: expected settings",
		auto + sharedIdentity + login:         "would lend to every client",
	} {
		if _, err := config.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
