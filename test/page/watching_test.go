//go:build e2e

package page

import (
	"bytes"
	"errors"
	"fmt"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// awaitMemory returns once the proxy remembers a moment from which to measure growth.
func awaitMemory(t *testing.T, proxy *harness.Proxy) {
	t.Helper()
	etcdtest.Eventually(t, "the memory to begin", func() error {
		body, err := proxy.Get("/api/v1/usage")
		if err == nil && !strings.Contains(body, "growth_seconds") {
			err = errors.New("there is no growth_seconds")
		}
		return err
	})
}

// chartHas counts the pixels of the chart that have about the colour of a CSS variable.
func (b *browser) chartHas(variable string) (pixels int) {
	b.t.Helper()
	var red, green, blue int
	must(fmt.Sscanf(eval[string](b, fmt.Sprintf(`getComputedStyle(document.body).getPropertyValue(%q)`, variable)), "#%02x%02x%02x", &red, &green, &blue))
	encoded := eval[[]byte](b, `document.querySelector("#chart canvas").toDataURL().split(",")[1]`)
	image := must(png.Decode(bytes.NewReader(encoded)))
	near := func(got uint32, want int) bool { return max(int(got>>8)-want, want-int(got>>8)) < 12 }
	for y := range image.Bounds().Dy() {
		for x := range image.Bounds().Dx() {
			if r, g, b, _ := image.At(x, y).RGBA(); near(r, red) && near(g, green) && near(b, blue) {
				pixels++
			}
		}
	}
	return pixels
}

// legend finds a line's label in the chart's legend.
func legend(label string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(".u-legend th")].find((th) => th.textContent === %q)`, label)
}

// shown is true while the chart draws a line.
func shown(label string) string {
	return legend(label) + `?.matches(":not(.u-off) > [aria-pressed=true]") === true`
}

func TestCharts(t *testing.T) {
	t.Parallel()
	b, proxy, client := visit(t, tenants, sized("/t/grows/a", 1024), sized("/t/still/a", 4096))
	awaitMemory(t, proxy)
	write(t, client, sized("/t/grows/a", 2048))
	write(t, client, sized("/t/grows/b", 6144))
	proxy.Usage()
	b.refresh()
	b.expect(column("growth"), "+7 KiB", "–")
	b.expectTrue(`{
		const [grows, still] = [...document.querySelectorAll(".sparkline polyline")].map((line) => [...line.points].map((p) => p.y));
		grows[0] - grows.at(-1) > 10 && new Set(still).size === 1;
	}`)

	// The file's parts fill its bar, and the contributors count their history.
	b.expectMatch("#file", `Live data12 KiB3 keysHistory1 KiBnever compactedOverhead.*an estimate.*Unexplained.*Free`)
	b.expectTrue(`Math.abs([...document.querySelectorAll("#file .bar span")].reduce((sum, part) => sum + parseFloat(part.style.width), 0) - 100) < 0.1`)
	b.expect(".contributor", "tenants/grows9 KiB", "tenants/still4 KiB")

	b.click(".contributor a")
	b.expectMatch(".u-legend", `Size8 KiB.*History1 KiB.*Limit10 KiB`)
	for _, scheme := range []string{"dark", "light"} {
		b.prefer(scheme)
		etcdtest.Eventually(t, "the lines in "+scheme, func() error {
			if size, limit := b.chartHas("--live"), b.chartHas("--exceeded"); size < 200 || limit < 200 {
				return fmt.Errorf("the size has %d pixels and the limit %d", size, limit)
			}
			return nil
		})
	}

	// The legend works by keyboard.
	b.expectTrue("!(" + shown("History") + ")")
	b.run(legend("History") + ".focus()")
	b.key("Enter")
	b.expectTrue(shown("History"))

	// The chart follows the group, and a period that is chosen here holds for the list.
	write(t, client, clientv3.OpDelete("/t/grows/b"))
	proxy.Usage()
	b.run(`const period = document.querySelector("#timeline .period"); period.value = "1h"; period.dispatchEvent(new Event("change"))`)
	b.expectMatch(".u-legend", `Size2 KiBPeak8 KiB`)
	b.expectTrue(`performance.getEntriesByType("resource").some((r) => /timeline.*since=1h/.test(r.name))`)
	b.closeSheet()
	b.expectTrue(`location.hash === "#since=1h" && document.querySelector(".toolbar .period").value === "1h"`)

	b.click("#file a")
	b.expectMatch(".u-legend", `Live data6 KiB.*In use.*File.*Quota2 GiB`)
	b.closeSheet()

	// A file that is nearly full, but of free pages, calls for reclaiming and not for alarm.
	// The proxy's answers are changed on their way, since this etcd's quota is 2 GiB.
	b.run(`const real = fetch; window.fetch = async (...request) => new Response(JSON.stringify(await (await real(...request)).json(),
		(name, value) => name === "database" ? {...value, bytes: 0.87 * value.quota_bytes, reclaimable_bytes: window.free} : value))`)
	b.refresh()
	b.expectMatch("#file.warning", "87% of its")
	b.run(`window.free = 2 ** 30`)
	b.refresh()
	b.expectMatch("#file:not(.warning) .hint", "^1 GiB is free pages.*quotaproxy reclaim")
	b.expectClean(proxy.AdminURL)
}

func TestARefusedTenantStandsOut(t *testing.T) {
	b, proxy, client := visit(t, `
quotas:
  - {name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 10KiB, overrides: [{match: hasty, max_write_rate: 1KiB/h}, {match: over, mode: warn, max_keys: 1}]}
  - {name: all, prefixes: ["/t/"], mode: hard, max_bytes: 16KiB}
`, sized("/t/fullest/a", 7000), sized("/t/hasty/a", 300), sized("/t/large/a", 200), sized("/t/enclosed/a", 100), sized("/t/over/a", 20))
	refuse := func(op clientv3.Op) {
		t.Helper()
		var err error
		for i := 0; err == nil && i < 3; i++ {
			_, err = client.Do(t.Context(), op)
		}
		if !etcdtest.IsRefusal(err) {
			t.Fatalf("%s got %v", op.KeyBytes(), err)
		}
	}
	refuse(sized("/t/hasty/a", 900))
	refuse(sized("/t/large/b", 20000))
	refuse(sized("/t/enclosed/b", 9500))
	write(t, client, sized("/t/over/b", 20))
	proxy.Usage()
	b.search("tenants/")
	b.refresh()
	b.expect(names, "tenants/over", "tenants/hasty", "tenants/large", "tenants/enclosed", "tenants/fullest")
	b.expect(".contributor a", "tenants/fullest", "tenants/hasty", "tenants/large", "tenants/enclosed", "tenants/over")
	b.expect("#groups .refused td.name", "tenants/hasty", "tenants/large", "tenants/enclosed")
	b.expectMatch(cell(2, "refusals"), `^1 refused\d+ s ago, by max_write_rate$`)
	b.expectMatch(cell(3, "refusals"), `^1 refused\d+ s ago, by max_bytes$`)
	b.expectMatch(cell(4, "refusals"), `refused\d+ s ago, by max_bytes of all$`)
	b.click("[data-state=ok]")
	b.expect(names, "tenants/fullest")
	b.click("[data-state=refused]")
	b.expect(names, "tenants/hasty", "tenants/large", "tenants/enclosed")
	b.click("[data-state=warned]")
	b.expect(names, "tenants/over")

	// The chart of a group that is full by its keys shows those.
	b.click(names)
	b.expectMatch(".u-legend", "Keys2Key limit1")
	b.expectTrue(shown("Keys") + "&&" + shown("Key limit"))
	b.closeSheet()
	b.click(`[data-state=""]`)

	// Fullness is nothing but that, and a third click leads back.
	b.click("th[data-sort=fullness]")
	b.expect(names, "tenants/over", "tenants/fullest", "tenants/hasty", "tenants/large", "tenants/enclosed")
	b.click("th[data-sort=fullness]")
	b.click("th[data-sort=fullness]")
	b.expect("#order", "Those that need attention come first")

	// No test can wait for a refusal to grow old, so the proxy's answers are aged on their way.
	b.run(`const real = fetch; window.fetch = async (...request) => new Response(JSON.stringify(await (await real(...request)).json(),
		(name, value) => name === "last_refusal" ? {...value, recent: false, seconds_ago: 3 * 3600} : value))`)
	b.refresh()
	b.expect(names, "tenants/over", "tenants/fullest", "tenants/hasty", "tenants/large", "tenants/enclosed")
	b.expect("#groups .refused")
	b.expect(cell(3, "refusals")+" .quiet", "1 refused", "3 h ago, by max_write_rate")
	b.expectClean(proxy.AdminURL)
}

func TestChurnAndEstimates(t *testing.T) {
	b, proxy, client := visit(t, `quotas: [{name: tenants, prefixes: ["/t/{tenant}/"]}]`, sized("/t/still/a", 4096))
	awaitMemory(t, proxy)
	for range 28 {
		write(t, client, sized("/t/churn/tmp", 100<<10))
		write(t, client, clientv3.OpDelete("/t/churn/tmp"))
	}
	// More keys are rewritten than the proxy counts exactly.
	for range 4 {
		var puts []clientv3.Op
		for i := range 128 {
			puts = append(puts, sized(fmt.Sprintf("/t/busy/%d", i), 100))
		}
		write(t, client, puts...)
	}
	// With its history gone, the tenant holds nothing at all.
	must(client.Compact(t.Context(), proxy.Usage().Revision))
	proxy.Usage()
	b.refresh()
	b.click("th[data-sort=written]")
	b.expect(names, "tenants/churn", "tenants/busy", "tenants/still")
	b.expect(cell(1, "written"), "2.7 MiB")
	b.click(cell(1, "name") + " a")
	b.expect("#hottest td", "/t/churn/tmp", "", "28", "2.7 MiB")
	b.closeSheet()
	b.click(cell(2, "name") + " a")
	b.expectMatch("#hottest", "≥ .*is an estimate")
	b.expectClean(proxy.AdminURL)
}

func TestAForecastSaysThatItIsAnEstimate(t *testing.T) {
	t.Parallel()
	b, _, client := visit(t, `quotas: [{name: tenants, prefixes: ["/t/{tenant}/"], max_bytes: 1MiB}]`, sized("/t/idle/a", 100))
	ticks, written := time.NewTicker(500*time.Millisecond), 0
	defer ticks.Stop()
	etcdtest.Eventually(t, "a forecast", func() error {
		<-ticks.C
		written++
		write(t, client, sized(fmt.Sprintf("/t/grows/%d", written), 1024))
		got := b.texts(column("forecast"))
		if b.refresh(); len(got) != 2 || !strings.HasPrefix(got[0], "≈ ") || got[1] != "–" {
			return fmt.Errorf("got %q", got)
		}
		return nil
	})
	b.click(names)
	b.expectMatch("#detail-summary", `Full in about \d+ min`)
}

func TestWatchingOnly(t *testing.T) {
	etcd := etcdtest.Start(t)
	file, address := filepath.Join(t.TempDir(), "quotaproxy.yaml"), etcdtest.FreeAddr(t)
	if err := os.WriteFile(file, []byte("database: {mode: hard}"+tenants), 0o600); err != nil {
		t.Fatal(err)
	}
	process := harness.StartProcess(t, "quotaproxy", harness.Binary(t), "serve", "--config", file, "--listen", "off", "--admin-listen", address, "--endpoints", etcd.URL)
	(&harness.Proxy{Process: process, AdminURL: "http://" + address, HTTP: http.DefaultClient}).WaitReady()
	write(t, etcd.Client, sized("/t/over/a", 20000))
	b := startBrowser(t)
	b.open("http://" + address)
	b.expect("#watch-only", "watching only")
	b.expect("#columns")
	b.expectMatch(cell(1, "refusals"), `^1 would be refused\d+ s ago, by max_bytes$`)
	b.click(names)
	b.expectMatch("#detail-summary", "only watches.*Would be refused1 in all")
	b.expectTrue(`!/\b(hard|warn|mode)\b/i.test(document.body.innerText)`)
	b.expectClean("http://" + address)
}

func TestLongNamesAreCutAsEverywhere(t *testing.T) {
	tenant := strings.Repeat("long", 500)
	key := "/t/" + tenant + "/k"
	b, proxy, _ := visit(t, tenants, sized(key, 3000))
	short := keyspace.Shorten("tenants/" + tenant)
	b.search(short)
	b.expect(names+", .contributor a", short, short)
	b.key("Enter")
	b.expect("#detail-name", short)
	b.expect("#largest td.name", keyspace.Shorten(key))
	b.expectTrue(`document.documentElement.scrollWidth <= innerWidth`)
	b.expectClean(proxy.AdminURL)
}
