//go:build e2e

package harness_test

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestRestoreBringsBackASnapshot(t *testing.T) {
	etcd := harness.StartEtcd(t)
	snapshot := filepath.Join(t.TempDir(), "snapshot.db")
	harness.Etcdctl(t, etcd.URL, "put", "k", "before").OK()
	harness.Etcdctl(t, etcd.URL, "snapshot", "save", snapshot).OK()
	harness.Etcdctl(t, etcd.URL, "put", "k", "after").OK()

	etcd.Restore(snapshot)
	etcd.Restart()
	if got := harness.Etcdctl(t, etcd.URL, "get", "k", "--print-value-only").OK(); got != "before\n" {
		t.Errorf("restored value %q, want before", got)
	}
	harness.Etcdctl(t, etcd.URL, "get", "k", "--rev=100").Fails("future revision")
}

func TestMemberHasTheChosenVersionAndTLS(t *testing.T) {
	etcd := harness.StartEtcd(t, harness.WithClientCertAuth(certtest.NewCA(t)))
	status, err := etcd.Client.Status(t.Context(), etcd.URL)
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(status.Version, harness.EtcdVersion()+".") || !strings.HasPrefix(etcd.URL, "https://") {
		t.Errorf("etcd %s at %s, want %s over TLS", status.Version, etcd.URL, harness.EtcdVersion())
	}
}

func TestIsolatedLeaderIsReplacedAndRejoins(t *testing.T) {
	cluster := harness.StartCluster(t)
	old := cluster.Leader()
	cluster.Isolate(old)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	if _, err := old.Client.Get(ctx, "k"); err == nil {
		t.Fatal("an isolated member served a linearizable read")
	}
	if cluster.Leader() == old {
		t.Error("the isolated member still leads")
	}
	cluster.Heal()
	old.WaitReady()
}
