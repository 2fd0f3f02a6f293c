//go:build e2e

// Package patroni runs Debian's Patroni and PostgreSQL through the proxy's JSON gateway.
package patroni

import (
	"os"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestPatroniFailsOverInAFullGroup(t *testing.T) {
	const limit, group = 16 << 10, "clusters/db"
	etcd := harness.StartEtcd(t)
	proxy := harness.StartProxy(t, `quotas: [{name: clusters, prefixes: "/service/{scope}/", mode: hard, max_bytes: 16KiB, reserve: 4KiB}]`, etcd.URL)
	proxy.WaitReady()
	first := startNode(t, "first", proxy.URL)
	first.awaitRole("primary")
	second := startNode(t, "second", proxy.URL)
	second.awaitRole("replica")
	first.awaitSQL("create table orders as select 17 as id", "SELECT 1")
	second.awaitSQL("select id from orders", "17")

	// So far over that the keys which expire with the primary make no room.
	harness.Etcdctl(t, etcd.URL, "put", "/service/db/junk", strings.Repeat("x", 2*limit)).OK()
	full := proxy.Usage().Group(group)
	if full.State != "exceeded" {
		t.Fatalf("the group is not over its limit: %+v", full)
	}

	first.crash()
	second.awaitRole("primary")
	second.awaitSQL("insert into orders values (18)", "INSERT 0 1")
	if leader := harness.Etcdctl(t, etcd.URL, "get", "/service/db/leader", "--print-value-only").OK(); strings.TrimSpace(leader) != "second" {
		t.Errorf("the leader is %q", leader)
	}
	// Patroni's history of timelines has no lease, so it is refused. An operator must be told why.
	second.WaitLog("quotaproxy: quota exceeded for " + group)

	// The old primary's member key has expired, and it needs a new one.
	first.start()
	etcdtest.Eventually(t, "the old primary to register", func() error {
		if harness.Etcdctl(t, etcd.URL, "get", "/service/db/members/first").OK() == "" {
			return os.ErrNotExist
		}
		return nil
	})
	if now := proxy.Usage().Group(group); now.State != "exceeded" || now.Bytes > full.Bytes+4<<10 {
		t.Errorf("the group went from %+v to %+v", full, now)
	}
}
