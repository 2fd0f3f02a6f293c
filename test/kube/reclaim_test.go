//go:build e2e

package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// TestReclaimingMakesNothingListAgain has two proxies compact three members and
// defragment each, under an API server whose watches are nearly all idle.
func TestReclaimingMakesNothingListAgain(t *testing.T) {
	t.Parallel()
	etcd := harness.StartCluster(t, harness.WithFlags(fmt.Sprint("--quota-backend-bytes=", 16<<20),
		"--log-level=info", "--unsafe-no-fsync", "--backend-batch-limit=1", "--election-timeout=5000"))
	var urls []string
	var proxies []*harness.Proxy
	for range 2 {
		p := harness.StartProxy(t, "replicas: 2", etcd.Endpoints()...)
		p.WaitReady()
		proxies, urls = append(proxies, p), append(urls, p.URL)
	}
	c := Start(t, Options{EtcdURL: strings.Join(urls, ","), Flags: []string{"--etcd-compaction-interval=10s"}})
	// A watch cache counts each list with which it starts, or starts again.
	lists := func() (series []string) {
		page, err := c.Get("/metrics")
		if err != nil {
			t.Fatal(err)
		}
		return slices.DeleteFunc(strings.Split(string(page), "\n"), func(line string) bool {
			return !strings.HasPrefix(line, "apiserver_watch_cache_initializations_total")
		})
	}
	before := lists()

	// The API server's own compactor cannot help, since it stops under NOSPACE.
	direct := etcd.Leader()
	direct.Overfill(t, "/filler")
	for _, p := range proxies {
		p.RewriteConfig("replicas: 2\ndatabase: {reclaim: {auto: true, keep: 2s}}")
	}
	for _, m := range etcd.Members {
		etcdtest.Eventually(t, m.Name+" to be defragmented", func() error {
			if len(m.Defragmentations()) == 0 {
				return errors.New("its log shows nothing")
			}
			return nil
		})
	}
	etcdtest.Eventually(t, "a write", func() error { return c.Create("/api/v1/namespaces/default/configmaps", "metadata: {name: after}") })
	proxies[0].WaitLog("leaving an etcd member")

	// Its compactor goes on, and by its next run any watch that was lost has been missed.
	compactions := func() (sum float64) {
		for _, p := range proxies {
			n, _ := p.Metric("quotaproxy_compactions_total", nil)
			sum += n
		}
		return sum
	}
	earlier := compactions()
	etcdtest.Eventually(t, "the API server's compactor", func() error {
		if compactions() == earlier {
			return errors.New("it has not compacted since")
		}
		return nil
	})
	if after := lists(); len(before) < 20 || !slices.Equal(before, after) {
		t.Errorf("of %d watch caches, these listed again: %q", len(before), slices.DeleteFunc(after, func(s string) bool { return slices.Contains(before, s) }))
	}
}
