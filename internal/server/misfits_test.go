package server

import (
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestAMisfitIsLoggedOnce(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	if _, err := etcd.Client.Put(t.Context(), "/c1/registry/namespaces/kube-system", "x"); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse([]byte(`{listen: "off", data_dir: "off", admin: {listen: "127.0.0.1:0"}, quotas: [{name: r, kubernetes: {prefix: "/{cluster}"}}]}`))
	if err != nil {
		t.Fatal(err)
	}
	cfg.Etcd.Endpoints = []string{etcd.URL}
	core, logs := observer.New(zap.WarnLevel)
	s, err := Start(Options{Config: cfg, Log: zap.New(core)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Stop()
	etcdtest.Eventually(t, "the ledger", func() error { return s.enforcer.CatchUp(t.Context()) })
	for range 2 {
		if got := s.problems(); len(got) != 1 || !strings.Contains(got[0], `"/{cluster}/registry"`) {
			t.Fatalf("got %q", got)
		}
		s.misfits.mu.Lock()
		s.misfits.rules = nil // look again
		s.misfits.mu.Unlock()
	}
	if n := logs.FilterMessage("a rule does not fit the keys").Len(); n != 1 {
		t.Errorf("logged %d times", n)
	}
}
