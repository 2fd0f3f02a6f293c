//go:build e2e

package page

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

var screenshots = flag.String("screenshots", "", "save pictures of the page in this `directory`; usage-light.png is docs/images/usage.png")

// TestSampleCluster shows the page a small Kubernetes cluster.
func TestSampleCluster(t *testing.T) {
	const kib = 1 << 10
	etcd := etcdtest.Start(t)
	for namespace, objects := range map[string]int{"ci-runners": 124, "monitoring": 108, "payments": 108, "search": 47, "storefront": 30, "kube-system": 17} {
		for i := range objects {
			resource := []string{"configmaps", "secrets", "configmaps", "pods", "example.com/widgets"}[i%5]
			write(t, etcd.Client, sized(fmt.Sprintf("/registry/%s/%s/object-%d", resource, namespace, i), (16+i*37%33)*kib))
		}
	}
	write(t, etcd.Client, sized("/registry/minions/node-1", 9*kib), sized("/registry/events/ci-runners/e", 300*kib))
	proxy := harness.StartProxy(t, `
quotas:
  - name: namespaces
    kubernetes: {prefix: /registry}
    mode: hard
    max_bytes: 4MiB
    overrides: [{match: monitoring, mode: warn, max_bytes: 3MiB}, {match: payments, max_keys: 500}]
`, etcd.URL)
	proxy.WaitReady()
	b := startBrowser(t)
	b.resize(1280, 680)
	b.open(proxy.AdminURL)
	b.expectMatch("#growth", `\d`)

	client := etcdtest.Client(t, proxy.URL)
	for i := range 40 {
		// The last of these are refused, which the page is checked for below.
		_, _ = client.Do(t.Context(), sized(fmt.Sprintf("/registry/configmaps/ci-runners/job-%d", i), 6*kib))
		write(t, client, sized("/registry/configmaps/search/index-state", 20*kib))
	}
	for i := range 3 {
		write(t, client, sized(fmt.Sprintf("/registry/configmaps/monitoring/dashboard-%d", i), 30*kib))
	}
	b.expect(cell(1, 10), "3 warnedby max_bytes")
	b.expectMatch(cell(2, 10), `^\d+ refusedby max_bytes$`)
	b.expectMatch("#groups td:nth-child(8)", `\d+ min`)

	save := func(name string) {
		for _, scheme := range []string{"light", "dark"} {
			b.prefer(scheme)
			if *screenshots == "" {
				continue
			}
			if err := os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), b.screenshot(), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	save("usage")
	b.resize(1200, 1100)
	b.open(proxy.AdminURL + "/#group=namespaces/search")
	b.expect("#hottest td.name", "/registry/configmaps/search/index-state")
	save("detail")
	b.expectClean(proxy.AdminURL)
}
