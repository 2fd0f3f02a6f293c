//go:build e2e

package page

import (
	"regexp"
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
  - {name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 100KiB, max_concurrency: 1, overrides: [{match: warned, mode: warn}]}
`, link.URL)
	proxy.WaitReady()
	client := etcdtest.Client(t, proxy.URL)
	for range 7 {
		must(client.Get(t.Context(), "/t/chatty/a"))
	}
	for range 5 {
		must(client.Get(t.Context(), "/t/keyless/a"))
	}
	for range 3 {
		must(client.Get(t.Context(), "/calico/a"))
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
	b.expect(names, "tenants/chatty", "tenants/keyless", "(ungrouped)/calico", "tenants/bulky", "tenants/warned")
	b.expectMatch(cell(1, "requests"), `^[\d.]+/s$`)
	b.expectMatch(cell(1, "took"), `^\d+ m?s$`)
	b.expect(cell(4, "name"), "(in no one group)")
	b.expect(cell(6, "requests"), "–")
	b.expectTrue(`document.querySelector(".period").value === "5m"`)
	b.search("tenants/")
	b.click("th[data-sort=read]")
	b.expect(cell(1, "name"), "tenants/bulky")
	b.expectMatch(cell(1, "read"), `^[\d.]+ (Ki)?B/s$`)
	b.expectTrue(`location.hash === "#search=tenants/&columns=load&sort=read"`)

	// A refusal has the proxy learn afresh that auth is off, which it could not ask a silent etcd.
	b.click("th[data-sort=seats]")
	if _, err := client.Do(t.Context(), sized("/t/bulky/b", 60<<10)); !etcdtest.IsRefusal(err) {
		t.Fatalf("got %v", err)
	}
	// While etcd is silent, the first call of a group keeps its seat.
	link.Freeze()
	var calls sync.WaitGroup
	for _, key := range []string{"/t/chatty/a", "/t/warned/a"} {
		for range 3 {
			calls.Go(func() { _, _ = client.Get(t.Context(), key) }) // only their waiting matters
		}
	}
	b.refresh()
	b.expect(column("seats"), "3 / 1", "1 / 1", "0 / 1", "0 / 1")
	b.expect(cell(2, "waiting"), "2 for a seat")
	b.click("[data-state=waiting]")
	b.expect(column("name"), "tenants/chatty2 waiting")
	b.click(`[data-state=""]`)
	if n, _ := proxy.Metric("quotaproxy_group_waiting_calls", map[string]string{"group": "tenants/chatty", "reason": "seat"}); n != 2 {
		t.Errorf("the metric has %v calls waiting", n)
	}
	if table := harness.Quotaproxy(t, "usage", "--admin", proxy.AdminURL, "--state", "waiting").OK(); !regexp.MustCompile(`chatty +hard +waiting .* 2 for seat`).MatchString(table) {
		t.Errorf("usage prints:\n%s", table)
	}
	link.Resume()
	calls.Wait()
	b.click("th[data-sort=waiting]")
	b.refresh()
	b.expect(names, "tenants/chatty", "tenants/warned", "tenants/bulky", "tenants/keyless")
	b.expect(cell(1, "waiting"), "2 calls waited")
	b.expect(cell(2, "waiting"), "2 calls would have waited")
	b.click(names)
	b.expectMatch("#detail-summary", `Requests[\d.]+/s over .*A call takes.*Seats in use0 of 12 calls waited, \d+ m?s in all`)
	b.expectClean(proxy.AdminURL)
}
