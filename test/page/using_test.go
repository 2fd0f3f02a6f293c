//go:build e2e

package page

import (
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestSearch(t *testing.T) {
	b, proxy, _ := visit(t, tenants, sized("/t/50%off/a", 400), sized("/t/東\u3000京/a", 300), sized("/t/acme/a", 200), sized("/t/ace/a", 100),
		sized("/registry/pods/team-a/web", 50))
	for _, c := range []struct {
		text string
		want []string
	}{
		{"50%off", []string{"tenants/50%25off"}},
		{"\u3000", []string{"tenants/東%E3%80%80京"}},
		{" 50%25OFF ", []string{"tenants/50%25off"}},
		{"/t/ac", []string{"tenants/acme", "tenants/ace"}},
		{"/registry/pods/team-a/", []string{"namespaces/team-a"}},
	} {
		b.search(c.text)
		b.expect(names, c.want...)
	}

	// Enter opens a single result, even one that is still being looked up, and nothing else.
	b.search("ac")
	b.key("Enter")
	b.search("/t/acme/")
	b.key("Enter")
	b.expect("#detail-name", "tenants/acme")
	b.expectClean(proxy.AdminURL)
}

func TestTheLinkAndTheBackButton(t *testing.T) {
	t.Parallel()
	b, proxy, _ := visit(t, tenants, sized("/t/acme/a", 200), sized("/t/ace/a", 100), sized("/t/other/a", 300))
	start := b.step()
	b.search("ac")
	b.click("th[data-sort=bytes]")
	b.click("th[data-sort=bytes]")
	const list = `location.hash === "#search=ac&sort=bytes&reversed=true"`
	b.expectTrue(list)
	b.reload()
	b.expectTrue(`document.getElementById("search").value === "ac"`)
	b.expect(names, "tenants/ace", "tenants/acme")

	// Back closes a sheet.
	b.click(names)
	b.expect("#detail-name", "tenants/ace")
	b.run("history.back()")
	b.expect("#detail-name")

	// A rule's name opens its groups, from a group and from the list of rules.
	b.click(names)
	b.click("#detail-summary p a")
	b.expect("#detail-name", "tenants")
	b.expect("#members td.name", "tenants/other", "tenants/acme", "tenants/ace")
	b.key("Escape")
	b.expectTrue(list)
	b.click("#all-rules")
	b.expect("#rules td.name", "tenants", "namespaces")
	b.click("#rules td.name a")
	b.click("#members td.name a")
	b.expect("#largest td.name", "/t/other/a")
	b.closeSheet()
	b.expectTrue(list)
	b.expectClean(proxy.AdminURL)

	if steps := b.step() - start; steps != 0 {
		t.Errorf("Back would lead to the same list %d times", steps)
	}

	// With no list beneath it, closing a sheet stays on the page. Nonsense in a link is ignored.
	b = startBrowser(t)
	b.open(proxy.AdminURL + "/#sort=constructor&state=x&page=-3&columns=y&since=soon&group=tenants")
	b.expect("#members h3", "3 groups")
	b.closeSheet()
	b.expect("#count", "1–3 of 3 groups")
	b.click("#all-rules")
	b.click("#rules td.name a")
	b.click("#members p a")
	b.expectTrue(`!document.querySelector("dialog").open && document.getElementById("search").value === "tenants/"`)
}

// On a busy machine the next click, or a refresh, comes before the page has dealt
// with the last. Here it always does.
func TestAStepThatOvertakesTheLast(t *testing.T) {
	t.Parallel()
	b, _, _ := visit(t, tenants, sized("/t/acme/a", 200), sized("/t/other/a", 300))
	t.Log("a click right after a sheet has closed")
	start := b.step()
	b.click(names)
	b.expect("#detail-name", "tenants/other")
	b.run(`addEventListener("popstate", () => document.getElementById("all-rules").click(), {once: true})`)
	b.key("Escape")
	b.expect("#detail-name", "Rules")
	b.closeSheet()
	if steps := b.step() - start; steps != 0 {
		t.Errorf("closing the sheet ended %d steps from the list", steps)
	}

	t.Log("a refresh while Enter waits for its lookup")
	b.run(`const real = fetch;
		window.fetch = (url, options) => url.includes("/find?") && !window.answering ?
			new Promise((_, fail) => options.signal.addEventListener("abort", fail)) : real(url, options)`)
	b.search("/t/acme/")
	b.key("Enter")
	b.run(`window.answering = true`)
	b.refresh()
	b.expect("#detail-name", "tenants/acme")
}

func TestARefreshDisturbsNothing(t *testing.T) {
	t.Parallel()
	b, proxy, client := visit(t, tenants, sized("/t/a/k", 3000), sized("/t/b/k", 2000), sized("/t/c/k", 1000))
	b.run(`const [, , c] = document.querySelectorAll("` + names + `"); c.focus(); getSelection().selectAllChildren(c)`)
	const undisturbed = `document.activeElement.textContent === "tenants/c" && getSelection().toString() === "tenants/c"`

	// The page refreshes by itself while text is selected, and the row moves up and down.
	write(t, client, sized("/t/c/k", 4000))
	b.expect(names, "tenants/c", "tenants/a", "tenants/b")
	b.expectTrue(undisturbed)
	write(t, client, sized("/t/c/k", 1000))
	proxy.Usage()
	b.refresh()
	b.expect(names, "tenants/a", "tenants/b", "tenants/c")
	b.expectTrue(undisturbed)

	// An answer that would move the row arrives between the two halves of a click.
	write(t, client, sized("/t/b/k", 5000))
	proxy.Usage()
	// The page gives up on a press after two seconds, which a busy machine may take for these steps.
	b.run(`const real = setTimeout; window.setTimeout = (f, millis) => millis === 2000 || real(f, millis)`)
	b.run(`performance.clearResourceTimings()`)
	release := b.press(`#groups a[href$="tenants/a"]`)
	b.refresh()
	b.expectTrue(`performance.getEntriesByType("resource").length > 0`)
	release()
	b.expect("#detail-name", "tenants/a")
	b.expect(names, "tenants/b", "tenants/a", "tenants/c")

	// The sheet refreshes too, and gives the focus back when it closes.
	write(t, client, sized("/t/a/new", 2048))
	proxy.Usage()
	b.refresh()
	b.expect("#largest td.name", "/t/a/k", "/t/a/new")
	b.expectMatch("#detail-summary", `Size4.9 KiB of 10 KiB.*Growth\+\d`)
	b.closeSheet()
	b.expectTrue(`document.activeElement.textContent === "tenants/a"`)
	b.expectClean(proxy.AdminURL)
}

func TestOutages(t *testing.T) {
	etcd := etcdtest.Start(t)
	var puts []clientv3.Op
	for i := range 60 {
		puts = append(puts, sized(fmt.Sprintf("/t/n%02d/k", i), 100))
	}
	write(t, etcd.Client, puts...)
	proxy := harness.StartProxy(t, tenants, etcd.URL)
	proxy.WaitReady()
	b := startBrowser(t)
	b.open(proxy.AdminURL)
	b.expect("#count", "1–60 of 60 groups")
	b.run(`scrollTo(0, document.body.scrollHeight)`)

	// The page has just refreshed, so this is the longest that a hang can go unreported.
	proxy.Freeze()
	frozen := time.Now()
	b.expectMatch("#outage", "^The proxy does not answer. These figures are from")
	if took := time.Since(frozen); took > 10*time.Second {
		t.Errorf("the notice came after %v", took)
	}
	b.expectInView("#outage p")
	b.expect("#count", "1–60 of 60 groups")
	proxy.Thaw()
	b.expect("#outage")

	// A sheet that is opened during an outage fills in after it.
	proxy.Kill()
	b.click(cell(1, "name") + " a")
	b.refresh()
	b.expectMatch("dialog .outage", "^The proxy cannot be reached")
	b.expectInView("dialog .outage p")
	write(t, etcd.Client, sized("/t/n00/later", 200))
	proxy.Restart()
	proxy.WaitReady()
	b.refresh()
	b.expect("#largest td.name", "/t/n00/later", "/t/n00/k")
	b.expect(".outage")

	etcd.Stop()
	b.expectMatch("dialog .outage", "^The proxy is up, but it cannot reach etcd")
}

func TestANarrowWindow(t *testing.T) {
	b, _, _ := visit(t, tenants, sized("/t/a-tenant-whose-name-is-wider-than-a-phone/a-key-of-that-tenant", 3000))
	b.resize(380, 700)
	b.run(`document.querySelector("` + cell(1, "refusals") + `").scrollIntoView({block: "center", inline: "end"})`)
	b.expectTrue(`document.querySelector(".scroll").scrollLeft > 0 && document.documentElement.scrollWidth <= innerWidth`)
	b.expectInView(names)
	b.click(names)
	b.expectMatch("#largest", "a-key-of-that-tenant")
	b.expectTrue(`{ const sheet = document.querySelector("dialog"); sheet.scrollWidth <= sheet.clientWidth }`)
}

func TestAnEmptyListSaysWhy(t *testing.T) {
	b, proxy, client := visit(t, tenants)
	b.expectMatch("#count", "^etcd holds no keys yet")
	write(t, client, sized("/loose", 100))
	proxy.Usage()
	b.refresh()
	b.expectMatch("#count", "^No key matches a rule yet")

	bare := harness.StartProxy(t, "quotas: []", proxy.Endpoints...)
	bare.WaitReady()
	b.open(bare.AdminURL)
	b.expectMatch("#count", "^There are no rules yet")
}
