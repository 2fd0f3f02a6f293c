//go:build e2e

package kube

import (
	"fmt"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestTwoClustersShareOneEtcd(t *testing.T) {
	t.Parallel()
	p := harness.StartProxy(t, `
quotas:
  - name: clusters
    kubernetes: {prefix: "/{cluster}", per: cluster}
    mode: hard
    max_bytes: 1MiB
`, harness.StartEtcd(t).URL)
	p.WaitReady()
	const configMaps = "/api/v1/namespaces/default/configmaps"
	full, other := Start(t, Options{EtcdURL: p.URL, Prefix: "/full"}), Start(t, Options{EtcdURL: p.URL, Prefix: "/other"})

	created := 0
	for _, size := range []int{100 * kib, 10 * kib, kib} {
		var err error
		for err == nil && created < 100 {
			created++
			err = full.Create(configMaps, bulky("configmaps", fmt.Sprint("c", created), size))
		}
		if !isRefusal(err) || !strings.Contains(err.Error(), "clusters/full") {
			t.Fatalf("filling the cluster: %v", err)
		}
	}
	if err := full.Create("/api/v1/namespaces", fmt.Sprintf(`metadata: {name: new, annotations: {a: %s}}`, strings.Repeat("x", 2*kib))); !isRefusal(err) {
		t.Errorf("creating a cluster-scoped object in the full cluster: %v", err)
	}

	before := readGroup(t, p, "clusters/other")
	if err := other.Create(configMaps, bulky("configmaps", "c1", 500*kib)); err != nil {
		t.Errorf("the other cluster: %v", err)
	}
	if got := readGroup(t, p, "clusters/other"); before.Bytes > 400*kib || got.Bytes < before.Bytes+500*kib {
		t.Errorf("the other cluster went from %+v to %+v", before, got)
	}
	if got := readGroup(t, p, "clusters/full"); got.Bytes < 1020*kib || got.Bytes > 1028*kib {
		t.Errorf("the full cluster holds %+v", got)
	}
	// An API server writes as it starts, and exits if it cannot.
	full.StopAPIServer()
	full.StartAPIServer()
	for _, c := range []*ControlPlane{full, other} {
		if _, err := c.Get("/readyz"); err != nil {
			t.Errorf("%s is not ready: %v", c.URL, err)
		}
	}
	if err := full.Delete(configMaps + "/c1"); err != nil {
		t.Errorf("deleting in the full cluster: %v", err)
	}
}
