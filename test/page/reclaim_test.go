//go:build e2e

package page

import (
	"testing"

	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestReclaiming(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, harness.WithFlags("--quota-backend-bytes=16777216"))
	etcd.Overfill(t, "/hot")
	proxy := harness.StartProxy(t, "database: {tight_at: 50%, reclaim: {auto: true}}", etcd.URL)
	proxy.WaitReady()
	b := startBrowser(t)
	b.open(proxy.AdminURL)
	b.expectMatch("#reclaim", `^Reclaiming is blocked.*keeps 10 min of history.*history that database.reclaim.keep spares`)

	proxy.RewriteConfig("database: {reclaim: {auto: true, keep: 1s}}")
	for _, text := range []string{`etcd has room\.`, `ago: Disarmed the NOSPACE alarm\.`, `ago: Defragmented etcd from`, `ago: Compacted to revision`} {
		b.expectMatch("#reclaim", text)
	}
}
