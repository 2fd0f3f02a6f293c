//go:build e2e

package page

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

var screenshots = flag.String("screenshots", "", "save pictures of the page in this `directory`; usage-light.png is docs/images/usage.png")

// TestSampleCluster shows the page a small Kubernetes cluster.
func TestSampleCluster(t *testing.T) {
	const kib = 1 << 10
	etcd := etcdtest.Start(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = 64 << 20 })
	for namespace, objects := range map[string]int{"ci-runners": 88, "monitoring": 92, "payments": 96, "search": 47, "storefront": 45, "kube-system": 17} {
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
    max_concurrency: 16
    overrides: [{match: monitoring, mode: warn, max_bytes: 3MiB}, {match: payments, max_keys: 500}]
`, etcd.URL)
	proxy.WaitReady()
	b := startBrowser(t)
	b.open(proxy.AdminURL)
	awaitMemory(t, proxy)

	// Pictures need a minute and a half of traffic for their charts to have a shape.
	const rounds = 45
	var pause time.Duration
	if *screenshots != "" {
		pause = 2 * time.Second
	}
	client := etcdtest.Client(t, proxy.URL)
	for i := range rounds {
		// The last of these are refused, which the page is checked for below.
		_, _ = client.Do(t.Context(), sized(fmt.Sprintf("/registry/configmaps/ci-runners/job-%d", i), 36*kib))
		object := `{"apiVersion":"v1","metadata":{"managedFields":[{"manager":"indexer"}]},"data":"%s"}`
		write(t, client, clientv3.OpPut("/registry/configmaps/search/index-state", fmt.Sprintf(object, strings.Repeat("x", (20+i%15*12)*kib))))
		write(t, client, sized(fmt.Sprintf("/registry/secrets/payments/receipt-%d", i), 8*kib))
		must(client.Get(t.Context(), "/registry/secrets/payments/", clientv3.WithPrefix()))
		if i%8 == 7 {
			write(t, etcd.Client, sized("/registry/secrets/search/token", 2*kib))
			must(client.Get(t.Context(), "/registry/pods/", clientv3.WithPrefix()))
			write(t, client, sized(fmt.Sprintf("/registry/configmaps/monitoring/dashboard-%d", i), 90*kib))
		}
		if i > 20 && i < 30 {
			write(t, client, clientv3.OpDelete(fmt.Sprintf("/registry/configmaps/storefront/object-%d", (i-21)*5)))
		}
		time.Sleep(pause)
	}
	proxy.Usage()
	b.refresh()
	b.expectMatch(cell(1, "refusals"), `^\d+ warned.*by max_bytes$`)
	b.expectMatch(cell(2, "refusals"), `^\d+ refused.*by max_bytes$`)
	b.expectTrue(`{ const list = document.querySelector(".scroll"); innerWidth === 1280 && list.scrollWidth <= list.clientWidth }`)

	save := func(name string, width, height int) {
		if *screenshots == "" {
			return
		}
		b.resize(width, height)
		for _, scheme := range []string{"light", "dark"} {
			b.prefer(scheme)
			b.screenshot() // lets the chart redraw
			if err := os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), b.screenshot(), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	save("usage", 1360, 760)
	save("usage-narrow", 400, 1400)
	b.open(proxy.AdminURL + "/#columns=load")
	b.expectMatch("#groups tbody", `in no one group\)[\d.]+/s`)
	save("load", 1280, 760)
	b.open(proxy.AdminURL + "/#group=namespaces/search")
	b.expect("#hottest td.name", "/registry/configmaps/search/index-state", "/registry/secrets/search/token")
	save("detail", 1200, 1300)
	save("detail-narrow", 400, 1400)
	b.open(proxy.AdminURL + "/#group=namespaces/payments")
	b.expectMatch(".u-legend", "Key limit")
	save("keys", 1200, 900)
	b.open(proxy.AdminURL + "/#group=")
	b.expectMatch("#hottest td.name", "index-state")
	save("all-keys", 1200, 900)
	b.open(proxy.AdminURL + "/#group=namespaces")
	b.expectMatch("#members", "ci-runners")
	save("rule", 1200, 900)
	b.open(proxy.AdminURL + "/#rules=all")
	b.expect("#rules td.name", "namespaces")
	save("rules", 1200, 500)
	b.expectClean(proxy.AdminURL)
}
