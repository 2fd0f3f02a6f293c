//go:build e2e

package kube

import (
	"fmt"
	"testing"
	"time"
)

// TestRestarts restarts the proxy under an API server, and the API server over a proxy.
func TestRestarts(t *testing.T) {
	t.Parallel()
	c := startCluster(t, Options{})

	// The limit comes from a ResourceQuota, so the checkpoint must keep both it and the floor.
	n := c.namespace(t, "full")
	n.create("configmaps", bulky("configmaps", "operator", 0))
	n.fill(4 * limit)
	n.create("resourcequotas", fmt.Sprintf(`{metadata: {name: storage}, spec: {hard: {quotaproxy.io/etcd-bytes: "%d"}}}`, limit))
	n.awaitLimits(limit, 0)
	operator := padding{n: n, object: "configmaps/operator"}
	operator.exhaust(12000, 1000)
	if operator.size < reserve/3-2*kib {
		t.Fatalf("the first third of the reserve held only %d bytes", operator.size)
	}
	grantsNothingNew := func(after string) {
		t.Helper()
		n.await("the API server to reach etcd", func() error {
			return n.Patch("/api/v1/namespaces/default", fmt.Sprintf(`metadata: {annotations: {after: %q}}`, after))
		})
		n.wantRefusal("growth after "+after, operator.grow(2*kib))
	}

	c.proxy.Stop()
	c.proxy.Restart()
	c.proxy.WaitReady()
	grantsNothingNew("a restart")
	c.proxy.Kill()
	c.proxy.Restart()
	c.proxy.WaitReady()
	grantsNothingNew("a crash")

	c.StopAPIServer()
	awaitConnected(t, c.proxy, false)
	if got := n.usage().MaxBytes; got != limit {
		t.Errorf("with the API server away, the limit is %d", got)
	}
	c.proxy.Stop()
	c.proxy.Restart()
	c.proxy.WaitReady()
	if got := n.usage().MaxBytes; got != limit {
		t.Errorf("after a start with no API server, the limit is %d", got)
	}

	c.StartAPIServer()
	grantsNothingNew("the API server's restart")
	n.patch("resourcequotas/storage", `spec: {hard: {quotaproxy.io/etcd-bytes: 3Mi}}`)
	changed := time.Now()
	n.awaitLimits(3<<20, 0)
	t.Logf("right after the API server's start, a new limit took %s", time.Since(changed).Round(time.Millisecond))
	n.must(operator.grow(2 * kib))
}
