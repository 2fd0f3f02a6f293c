package server

import (
	"errors"
	"path/filepath"
	"testing"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestWarnsOfHardPlainRuleOverKubernetesKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "quotaproxy.yaml")
	write(t, path, `
quotas:
- {name: tops, prefixes: "/{top}/", mode: hard, max_bytes: 1MiB}
- {name: apart, prefixes: /billing/, mode: hard, max_bytes: 1MiB}
- {name: watched, prefixes: /, max_bytes: 1MiB}
`)
	f := newFixture(t)
	_, err := f.etcd.Client.Put(t.Context(), "/c1/namespaces/kube-system", "")
	must(t, err)
	f.start(f.open(path))
	awaitWarnings := func(rule string, total int) {
		t.Helper()
		etcdtest.Eventually(t, "the warning of "+rule, func() error {
			warnings := f.logs.FilterMessage("a hard plain rule covers Kubernetes keys")
			if warnings.FilterField(zap.String("rule", rule)).Len() != 1 || warnings.Len() != total {
				return errors.New("not logged, or not alone")
			}
			return nil
		})
	}
	awaitWarnings("tops", 1)
	_, err = f.store.Set(t.Context(), keyspace.Rule{Name: "watched", Settings: keyspace.Settings{Mode: new(keyspace.Hard)}}, 0)
	must(t, err)
	awaitWarnings("watched", 2)
}
