//go:build e2e

package harness_test

import (
	"testing"

	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestProxyIsObservedAcrossARestart(t *testing.T) {
	// It must not reach the proxy, which would stop on it.
	t.Setenv("QUOTAPROXY_WHEN_STALE", "nonsense")
	etcd := harness.StartEtcd(t)
	proxy := harness.StartProxy(t, "quotas: [{name: a, prefixes: [/a/], max_bytes: 100}]", etcd.URL)
	proxy.WaitReady()
	harness.Etcdctl(t, proxy.URL, "put", "/a/k", "value").OK()
	if got := proxy.Usage().Group("a").Bytes; got != 9 {
		t.Errorf("usage is %d bytes, want 9", got)
	}
	if got, _ := proxy.Metric("quotaproxy_group_bytes", map[string]string{"group": "a"}); got != 9 {
		t.Errorf("the metric is %v, want 9", got)
	}
	if _, found := proxy.Metric("quotaproxy_group_bytes", map[string]string{"group": "b"}); found {
		t.Error("found a series for a group that does not exist")
	}

	proxy.RewriteConfig("quotas: [{name: b, prefixes: [/a/]}]")
	proxy.Restart()
	proxy.WaitReady()
	if got := proxy.Usage().Group("b").Keys; got != 1 {
		t.Errorf("the new group has %d keys, want 1", got)
	}
	if code := proxy.Stop(); code != 0 {
		t.Errorf("exit code %d after SIGTERM", code)
	}
}
