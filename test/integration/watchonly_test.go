package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/server"
)

// startWatching starts a proxy with no client port, and returns a client of its admin listener.
func (f *fixture) startWatching(yaml string) *api.Client {
	f.Helper()
	cfg, err := config.Parse([]byte("listen: off\n" + yaml))
	f.check(err)
	cfg.Admin.Listen, cfg.Etcd.Endpoints = "127.0.0.1:0", []string{f.etcd.URL}
	f.server, err = server.Start(server.Options{Config: cfg})
	f.check(err)
	f.Cleanup(f.server.Stop)
	f.awaitFresh()
	client, err := api.NewClient(f.server.AdminAddr().String(), nil)
	f.check(err)
	return client
}

func (f *fixture) reported(client *api.Client, name string) api.Group {
	f.Helper()
	usage, err := client.Usage(f.ctx, name, true)
	f.check(err)
	return append(usage.Groups, usage.EmptyGroups...)[0]
}

func (f *fixture) page(path string) string {
	f.Helper()
	response, err := http.Get("http://" + f.server.AdminAddr().String() + path)
	f.check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	f.check(err)
	return string(body)
}

func putSized(key string, size int) clientv3.Op {
	return clientv3.OpPut(key, strings.Repeat("x", size-len(key)))
}

func TestWatchingCountsWhatHardModeWouldHaveRefused(t *testing.T) {
	f := startEtcd(t)
	client := f.startWatching(`
database: {mode: hard}
quotas:
  - name: t
    prefixes: ["/t/{x}/"]
    mode: hard
    max_bytes: 1000
    overrides: [{match: fast, mode: hard, max_write_rate: 1000/h}, {match: many, max_keys: 1}]`)
	if addr := f.server.ClientAddr(); addr != nil {
		t.Errorf("clients are served at %s", addr)
	}
	f.do(f.direct,
		putSized("/t/big/a", 1000), putSized("/t/big/b", 100), putSized("/t/big/a", 1000), putSized("/t/big/a", 950), // only b grows
		txn(clientv3.OpDelete("/t/big/a"), putSized("/t/big/c", 950)),
		putSized("/t/fast/a", 600), putSized("/t/fast/a", 600), putSized("/t/fast/a", 100), // a shrink passes any rate
		putSized("/t/many/a", 20), putSized("/t/many/b", 20), putSized("/t/good/a", 1000))
	for name, limit := range map[string]string{"t/big": "max_bytes", "t/fast": "max_write_rate", "t/many": "max_keys"} {
		if g := f.reported(client, name); g.Warned != 1 || g.ByLimit[limit].Warned != 1 || g.Rejected != 0 {
			t.Errorf("want one write counted against %s: %+v", limit, g)
		}
	}
	if g := f.reported(client, "t/good"); g.Warned != 0 {
		t.Errorf("a write that fits was counted: %+v", g)
	}
	for _, path := range []string{"/api/v1/usage", "/api/v1/rules"} {
		if text := f.page(path); strings.Contains(text, `"hard"`) || !strings.Contains(text, `"watch_only":true`) {
			t.Errorf("%s: %s", path, text)
		}
	}
	for _, line := range []string{"quotaproxy_watch_only 1", `quotaproxy_group_hard{group="t/big"} 0`} {
		if !strings.Contains(f.page("/metrics"), line) {
			t.Errorf("the metrics lack %s", line)
		}
	}
}

func TestWatchingCountsWhatTheBrakeWouldHaveHeldBack(t *testing.T) {
	// etcd commits every write at once, so that its size does not trail this loop.
	f := startEtcd(t, func(c *embed.Config) { c.QuotaBackendBytes, c.BackendBatchLimit = 32<<20, 1 })
	client := f.startWatching(`database: {quota: 32MiB, tight_at: 50%}
quotas: [{name: t, prefixes: ["/t/{x}/"]}]`)
	f.do(f.direct, putSized("/t/quiet/a", 100))
	for i := 0; f.reported(client, "t").Warned < 10; i++ { // etcd's own alarm would fail the test
		f.do(f.direct, putSized(fmt.Sprint("/t/loud/", i%3), 100<<10), putSized("/t/quiet/a", 100))
	}
	f.do(f.direct, putSized("/t/loud/0", 50<<10))
	if g := f.reported(client, "t/loud"); g.ByLimit["database"].Warned == 0 || g.Paced != 1 || !g.Heavy {
		t.Errorf("want a refusal and one paced shrink counted: %+v", g)
	}
	if g := f.reported(client, "t/quiet"); g.Warned+g.Paced != 0 {
		t.Errorf("a light group was counted: %+v", g)
	}
}

func TestTheWeekSurvivesARestart(t *testing.T) {
	f, dir := startEtcd(t), t.TempDir()
	settings := fmt.Sprintf("data_dir: %q\n"+`quotas: [{name: t, prefixes: ["/t/{x}/"], max_bytes: 1000}]`, dir)
	client := f.startWatching(settings)
	f.do(f.direct, putSized("/t/a/1", 900), putSized("/t/a/2", 600), clientv3.OpDelete("/t/a/1"))
	f.reported(client, "t/a")
	f.server.Stop()

	f.do(f.direct, putSized("/t/a/3", 100)) // the watch replays this
	g := f.reported(f.startWatching(settings), "t/a")
	if g.PeakBytes != 1500 || g.GrowthBytes != 700 || g.WrittenBytes != 1600 || g.Warned != 1 || g.LastRefusal == nil || !g.LastRefusal.Warned {
		t.Errorf("after a restart: %+v", g)
	}
	f.server.Stop()

	f.check(os.Truncate(filepath.Join(dir, "quotaproxy-activity"), 100))
	if g := f.reported(f.startWatching(settings), "t/a"); g.Bytes != 700 || g.PeakBytes != 700 || g.GrowthBytes != 0 || g.WrittenBytes != 0 {
		t.Errorf("after a restart from a damaged file: %+v", g)
	}
}
