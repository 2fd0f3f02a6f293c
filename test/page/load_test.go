//go:build e2e

package page

import (
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestLoad(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	write(t, etcd.Client, sized("/t/bulky/a", 50<<10), sized("/t/chatty/a", 100), sized("/t/warned/a", 100))
	link := etcdtest.NewLink(t, etcd.URL)
	proxy := harness.StartProxy(t, `
quotas:
  - {name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_concurrency: 1, overrides: [{match: warned, mode: warn}]}
`, link.URL)
	proxy.WaitReady()
	client := etcdtest.Client(t, proxy.URL)
	for range 7 {
		must(client.Get(t.Context(), "/t/chatty/a"))
	}
	must(client.Get(t.Context(), "/t/bulky/a"))
	for range 2 {
		must(client.Get(t.Context(), "/t/", clientv3.WithPrefix()))
	}
	b := startBrowser(t)
	b.open(proxy.AdminURL)
	b.expectMatch("#status", "updated")
	b.expect(column("requests"))

	b.click("[data-columns=load]")
	b.expect(names, "tenants/chatty", "tenants/bulky", "tenants/warned")
	b.expect(column("requests"), "7", "1", "–")
	b.expectMatch("#groups tfoot", `^Reads in no one group2\d+ KiB–$`)
	b.click("th[data-sort=read]")
	b.expect(names, "tenants/bulky", "tenants/chatty", "tenants/warned")
	b.expectMatch(cell(1, "read"), `^50(\.\d)? KiB$`)
	b.expectTrue(`location.hash === "#columns=load&sort=read"`)

	// While etcd is silent, the first call of a group keeps its seat.
	link.Freeze()
	var calls sync.WaitGroup
	for _, key := range []string{"/t/chatty/a", "/t/warned/a"} {
		for range 3 {
			calls.Go(func() { _, _ = client.Get(t.Context(), key) }) // only their waiting matters
		}
	}
	b.click("th[data-sort=seats]")
	b.refresh()
	b.expect(column("seats"), "3 / 1", "1 / 12 waiting", "0 / 1")
	link.Resume()
	calls.Wait()
	b.click("th[data-sort=waited]")
	b.refresh()
	b.expect(names, "tenants/chatty", "tenants/warned", "tenants/bulky")
	b.expectMatch(cell(1, "waited"), `^\d+ m?s2 calls waited$`)
	b.expect(cell(2, "waited"), "2 calls would have waited")
	b.click(names)
	b.expectMatch("#detail-summary", `Requests10 since start.*Seats in use0 of 12 calls waited, \d+ m?s in all`)
	b.expectClean(proxy.AdminURL)
}
