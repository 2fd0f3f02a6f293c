//go:build e2e

// Package page tests the usage page in headless Chromium, against the real binary.
package page

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const (
	tag = `<img src=x onerror=document.title='injected'>`

	tenants = `
quotas:
  - {name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 10KiB}
  - {name: namespaces, kubernetes: {prefix: /registry}}
`
)

// sized is a put that takes exactly size bytes.
func sized(key string, size int) clientv3.Op {
	return clientv3.OpPut(key, strings.Repeat("x", size-len(key)))
}

func write(t *testing.T, client *clientv3.Client, ops ...clientv3.Op) {
	t.Helper()
	for batch := range slices.Chunk(ops, 128) {
		if _, err := client.Txn(t.Context()).Then(batch...).Commit(); err != nil {
			t.Fatal(err)
		}
	}
}

// visit opens the page of a new proxy in front of an etcd that holds what ops put.
func visit(t *testing.T, config string, ops ...clientv3.Op) (*browser, *harness.Proxy, *clientv3.Client) {
	t.Helper()
	etcd := etcdtest.Start(t)
	write(t, etcd.Client, ops...)
	proxy := harness.StartProxy(t, config, etcd.URL)
	proxy.WaitReady()
	b := startBrowser(t)
	b.open(proxy.AdminURL)
	b.expectMatch("#status", "updated")
	return b, proxy, etcdtest.Client(t, proxy.URL)
}

func TestTheProxysOwnProblems(t *testing.T) {
	t.Parallel()
	b, proxy, _ := visit(t, tenants)
	harness.Quotaproxy(t, "quota", "set", "tenant/a", "--max-bytes", "1MiB", "--force", "--endpoints", proxy.Endpoints[0]).OK()
	proxy.Env = []string{"XDG_STATE_HOME=" + os.DevNull}
	proxy.Restart()
	proxy.WaitReady()
	proxy.RewriteConfig(tenants + "\n: [\n")
	proxy.WaitLog("configuration not reloaded")
	b.refresh()
	b.expectMatch("#notice", "file was rejected.*No checkpoint is being saved.*not a directory.*match no rule.*: tenant/a")
}

func TestPage(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	write(t, etcd.Client, sized("/t/full/a", 10240), sized("/t/near/a", 9216), sized("/t/"+tag+"/"+tag, 5120), sized("/t/small/a", 1024),
		sized("/registry/pods/team-a/web", 3072), sized("/registry/secrets/team-a/tls", 1024), sized("/loose", 100))
	proxy := harness.StartProxy(t, tenants, etcd.URL)
	proxy.WaitReady()
	client := etcdtest.Client(t, proxy.URL)
	if _, err := client.Do(t.Context(), sized("/t/full/b", 100)); err == nil {
		t.Fatal("a full group took a write")
	}
	for range 3 {
		write(t, client, sized("/t/"+tag+"/\x00hot", 512))
	}
	proxy.Usage()
	b := startBrowser(t)
	b.open(proxy.AdminURL)

	// Fullest first, with bars to scale.
	b.expect(names, "tenants/full", "tenants/near", "tenants/"+tag, "tenants/small", "namespaces/team-a")
	b.expect(column("fullness"), "100%", "90%", "55%", "10%", "no limit")
	b.expect(cell(2, "bytes"), "9 KiB / 10 KiB")
	b.expectMatch(cell(1, "refusals"), `^1 refused.* ago, by max_bytes$`)
	b.expect(cell(3, "history"), "1 KiB")
	b.expectMatch("#summary", `of its 2 GiB quota.*Sum of limits40 KiB.*100 B in 1 key outside any group`)
	drawn := eval[[]int](b, `[...document.querySelectorAll("#groups .bar")].map(b => Math.round(100 * b.firstChild.getBoundingClientRect().width / b.getBoundingClientRect().width))`)
	if !slices.Equal(drawn, []int{100, 90, 55, 10}) {
		t.Errorf("the bars are drawn at %v percent", drawn)
	}

	// A name that looks like a tag stays text, in the list and in the detail.
	b.click(cell(3, "name") + " a")
	b.expect("#detail-name", "tenants/"+tag)
	b.expect("#largest td.name", "/t/"+tag+"/"+tag, "/t/"+tag+"/%00hot")
	b.expect("#hottest td", "/t/"+tag+"/%00hot", "", "3", "1.5 KiB")
	b.expectMatch("#hottest p", `^Counted in the \d+ (s|min) since the proxy started`)
	b.expectMatch("#writers tbody", `^127.0.0.1\d+ (s|min) ago31.5 KiB$`)
	if eval[bool](b, `document.title !== "quotaproxy" || document.images.length !== 1`) {
		t.Error("a name was read as HTML")
	}
	b.closeSheet()

	// A link opens a namespace, split by resource.
	b.open(proxy.AdminURL + "/#group=namespaces/team-a")
	b.expect("#resources td.name", "pods", "secrets")

	// A writer is named by its field manager, and one that goes round the proxy is marked.
	object := func(manager string) clientv3.Op {
		return clientv3.OpPut("/registry/pods/team-a/web", `{"apiVersion":"v1","metadata":{"managedFields":[{"manager":"`+manager+`"}]}}`)
	}
	write(t, client, object(tag))
	write(t, etcd.Client, object("argo"))
	must(client.Grant(t.Context(), 600))
	proxy.Usage()
	b.refresh()
	b.expect("#writers td.name", tag+"127.0.0.1", "argonot through this replica")
	b.open(proxy.AdminURL + "/#group=")
	b.expectMatch("#leases tbody", `^127.0.0.1.* ago1$`)
	b.closeSheet()

	b.click(`[data-state=warning]`)
	b.expect(names, "tenants/near")
	b.click(`[data-state=""]`)
	b.search("nobody")
	b.expect("#count", "No group matches.")
	b.search("SMALL")
	b.expect(names, "tenants/small")

	// Growth appears with no reload, and the search holds.
	awaitMemory(t, proxy)
	write(t, client, sized("/t/small/b", 2048))
	b.expect(cell(1, "growth"), "+2 KiB")
	b.expect(cell(1, "forecast"), "–") // one write is no trend
	b.expect(names, "tenants/small")

	// A tenant whose first write is refused holds no key, and is still found.
	if _, err := client.Do(t.Context(), sized("/t/smallest/a", 20480)); err == nil {
		t.Fatal("a write larger than the limit passed")
	}
	b.refresh()
	b.expect(names, "tenants/smallest", "tenants/small")
	b.expectMatch(cell(1, "refusals"), `^1 refused.* ago, by max_bytes$`)
	b.open(proxy.AdminURL + "/#group=tenants/smallest")
	b.expectMatch("#detail-body", "(?s)Refusals1 in all.*No keys")
	b.closeSheet()

	b.prefer("light")
	light := b.brightness()
	b.prefer("dark")
	if dark := b.brightness(); light < 200 || dark > 50 {
		t.Errorf("the background's brightness is %d in light and %d in dark", light, dark)
	}
	b.resize(400, 800)
	if eval[bool](b, `document.documentElement.scrollWidth > innerWidth`) {
		t.Error("the page is wider than a phone")
	}
	b.expectClean(proxy.AdminURL)

	raise := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 1}
	must(pb.NewMaintenanceClient(etcd.Client.ActiveConnection()).Alarm(t.Context(), raise))
	b.refresh()
	b.expectMatch("#notice", "^etcd has raised its NOSPACE alarm")
}

func TestATightEtcd(t *testing.T) {
	t.Parallel()
	// etcd must become tight by the bytes in use, which lasts, well before it does by the size of its file.
	etcd := etcdtest.Start(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = 32 << 20 })
	proxy := harness.StartProxy(t, `{database: {mode: hard, tight_at: 50%}, quotas: [{name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 1MiB}]}`, etcd.URL)
	proxy.WaitReady()
	client := etcdtest.Client(t, proxy.URL)
	write(t, client, sized("/t/quiet/a", 400<<10), sized("/t/gone/a", 1024))
	write(t, client, clientv3.OpDelete("/t/gone/a"))
	var err error
	for i := 0; err == nil && i < 400; i++ {
		_, err = client.Do(t.Context(), sized("/t/noisy/state", 100<<10))
	}
	if !etcdtest.IsRefusal(err) {
		t.Fatalf("the loop ended with %v", err)
	}
	for range 10 { // more than the bytes in use can dip as etcd frees the pages of its last commit
		write(t, etcd.Client, sized("/t/noisy/state", 100<<10))
	}
	b := startBrowser(t)
	b.open(proxy.AdminURL)
	b.expectMatch("#notice", `^etcd is tight, with .* of room \(.*Writes of tenants/noisy are refused`)
	b.expect(names, "tenants/noisy", "tenants/quiet", "tenants/gone")
	b.expect("#groups tbody tr:first-child .badge", "heavy", "hard")
	b.expectMatch(cell(1, "refusals"), `^1 refused.* ago, by the brake$`)
	b.click("th[data-sort=history]")
	b.expect(names, "tenants/noisy", "tenants/gone", "tenants/quiet")
	b.click(cell(1, "name") + " a")
	b.expectMatch("#detail-body", `History[\d.]+ MiBHeavy.*1 by the brake`)
	b.expectTrue(shown("History"))
	b.expectClean(proxy.AdminURL)
}

func TestTenThousandGroups(t *testing.T) {
	etcd := etcdtest.Start(t)
	var puts []clientv3.Op
	for i := range 10000 {
		puts = append(puts, sized(fmt.Sprintf("/t/n%05d/k", i), 20+i%50))
	}
	puts[7777] = sized("/t/n07777/k", 9000)
	write(t, etcd.Client, puts...)
	proxy := harness.StartProxy(t, tenants, etcd.URL)
	proxy.WaitReady()
	b := startBrowser(t)
	b.open(proxy.AdminURL)

	b.expect("#count", "1–100 of 10,000 groups")
	b.expect(cell(1, "name"), "tenants/n07777")
	if n := eval[int](b, `document.querySelectorAll("*").length`); n > 4000 {
		t.Errorf("the document has %d elements: it should hold one page of groups", n)
	}
	b.click("th[data-sort=name]")
	b.click("#next")
	b.expect("#count", "101–200 of 10,000 groups")
	b.expect(cell(1, "name"), "tenants/n00100")
	b.click("th[data-sort=name]")
	b.expect(cell(1, "name"), "tenants/n09999")
	b.search("n0432")
	b.expect("#count", "1–10 of 10 groups")
	b.search("n04321")
	b.expect(names, "tenants/n04321")
	b.search("n")
	b.expect("#count", "1–100 of 10,000 groups")
	b.open(proxy.AdminURL + "/#page=99")
	b.expect("#count", "9,801–9,900 of 10,000 groups")
	b.click("#next")
	b.expect("#count", "9,901–10,000 of 10,000 groups")
	b.expectTrue(`document.activeElement.id === "next" && document.activeElement.matches(":enabled[aria-disabled=true]")`)
	t.Logf("sorting and redrawing 10,000 groups took %.0f ms", eval[float64](b, `{
		const start = performance.now();
		document.querySelector("th[data-sort=bytes]").click();
		document.body.getBoundingClientRect();
		performance.now() - start;
	}`))
	b.expectClean(proxy.AdminURL)
}
