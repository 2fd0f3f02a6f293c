package server

import (
	"errors"
	"testing"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestTheWeekBelongsToOneEtcd(t *testing.T) {
	f := &fixture{t: t}
	dataDir := t.TempDir()
	startOn := func(etcd *etcdtest.Etcd) (written uint64) {
		cfg, err := config.Parse([]byte(tenants("10KB")))
		must(t, err)
		cfg.Listen, cfg.Admin.Listen, cfg.DataDir, cfg.Etcd.Endpoints = "127.0.0.1:0", "", dataDir, []string{etcd.URL}
		f.start(Options{Config: cfg})
		defer f.Stop()
		etcdtest.Eventually(t, "the ledger", func() error { return f.Enforcer().CatchUp(t.Context()) })
		written = f.Enforcer().Activity().Written("t/a")
		_, err = etcd.Client.Do(t.Context(), etcdtest.Put("/t/a/k", 100))
		must(t, err)
		etcdtest.Eventually(t, "the put", func() error {
			if f.Enforcer().Activity().Written("t/a") == written {
				return errors.New("it is not counted")
			}
			return nil
		})
		return written
	}
	first, second := etcdtest.Start(t), etcdtest.Start(t)
	for i, run := range []struct {
		etcd *etcdtest.Etcd
		want uint64
	}{{first, 0}, {first, 100}, {second, 0}, {second, 100}} {
		if got := startOn(run.etcd); got != run.want {
			t.Errorf("start %d remembers %d written bytes, want %d", i, got, run.want)
		}
	}
}
