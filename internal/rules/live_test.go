package rules

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func tenants(size string) string {
	return "quotas:\n- name: t\n  prefixes: ['/t/{x}/']\n  mode: hard\n  max_bytes: " + size + "\n"
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

// fixture is a Live wired as in the proxy, with a watch in the follower's place.
type fixture struct {
	*Live
	t        *testing.T
	etcd     *etcdtest.Etcd
	logs     *observer.ObservedLogs
	policy   atomic.Pointer[keyspace.Policy]
	reloaded atomic.Pointer[config.Config]
}

func newFixture(t *testing.T, path string) *fixture {
	cfg, err := config.Load(path, nil)
	must(t, err)
	core, logs := observer.New(zap.InfoLevel)
	f := &fixture{t: t, etcd: etcdtest.Start(t), logs: logs}
	f.Live, err = NewLive(Options{
		Config: cfg, Path: path, Conn: etcdtest.Conn(t, f.etcd.URL), Log: zap.New(core), Registerer: prometheus.NewRegistry(),
		Reloaded: f.reloaded.Store,
		Apply: func(rules *keyspace.Rules, stored map[string]keyspace.Settings, allWarn bool) {
			f.policy.Store(&keyspace.Policy{Rules: rules, Stored: stored, AllWarn: allWarn})
		},
	})
	must(t, err)
	f.file.settleShorter = f.file.settle
	return f
}

func start(t *testing.T, path string) *fixture {
	f := newFixture(t, path)
	must(t, f.Load(t.Context()))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { f.Run(t.Context()) })
	running.Go(func() {
		for range f.etcd.Client.Watch(t.Context(), keyspace.ReservedPrefix, clientv3.WithPrefix(), clientv3.WithRev(1)) {
			f.Changed()
		}
	})
	return f
}

func startWith(t *testing.T, text string) (*fixture, string) {
	path := filepath.Join(t.TempDir(), "q.yaml")
	write(t, path, text)
	return start(t, path), path
}

func (f *fixture) awaitLimits(group, want string) {
	f.t.Helper()
	etcdtest.Eventually(f.t, group+" to be "+want, func() error {
		l := f.policy.Load().Limits(group)
		if got := fmt.Sprint(l.Mode, " ", l.MaxBytes); got != want {
			return fmt.Errorf("it is %s", got)
		}
		return nil
	})
}

// awaitLog waits for a line whose message and fields hold every part.
func (f *fixture) awaitLog(parts ...string) {
	f.t.Helper()
	etcdtest.Eventually(f.t, fmt.Sprintf("a log line with %q", parts), func() error {
	lines:
		for _, entry := range f.logs.All() {
			for _, part := range parts {
				if !strings.Contains(fmt.Sprint(entry.Level, " ", entry.Message, entry.ContextMap()), part) {
					continue lines
				}
			}
			return nil
		}
		return fmt.Errorf("the log has %v", f.logs.All())
	})
}

func (f *fixture) awaitMetric(metric prometheus.Collector, want float64) {
	f.t.Helper()
	etcdtest.Eventually(f.t, "a metric", func() error {
		if got := testutil.ToFloat64(metric); got != want {
			return fmt.Errorf("it is %v, want %v", got, want)
		}
		return nil
	})
}

func TestStoredEntriesLieOverTheFile(t *testing.T) {
	f, path := startWith(t, tenants("10"))
	f.awaitLimits("t/a", "hard 10")

	set(t, f.store, change("t", maxBytes(20), "/other/{x}/"), 0)
	f.awaitLimits("t/a", "warn 20")
	f.awaitLog("rule changed", `"max_bytes":"10B"`, `"max_bytes":"20B"`)
	write(t, path, tenants("30"))
	f.awaitLog("a stored rule replaces it")

	_, err := f.etcd.Client.Delete(t.Context(), "/", clientv3.WithPrefix())
	must(t, err)
	f.awaitLimits("t/a", "hard 30")
	f.awaitLog("error stored rule deleted", "/other/{x}/")
	f.awaitMetric(f.metrics.lost, 1)

	_, err = f.etcd.Client.Put(t.Context(), "/quotaproxy/rules/\xff", "junk")
	must(t, err)
	must(t, f.store.SetMode(t.Context(), true, 0))
	f.awaitLimits("t/a", "warn 30")
	f.awaitLog("malformed stored rule", "/quotaproxy/rules/%FF")
	f.awaitMetric(f.metrics.invalid, 1)
	must(t, f.store.SetMode(t.Context(), false, 0))
	f.awaitLimits("t/a", "hard 30")

	set(t, f.store, change("tenant/a", maxBytes(1)), 0)
	f.awaitLog("has no effect", "tenant/a")
}

func TestTemporaryRaiseLeavesTheOverrideBeneath(t *testing.T) {
	f, _ := startWith(t, tenants("10"))
	set(t, f.store, change("t/a", config.Settings{Mode: "warn", MaxBytes: new(config.Size(20))}), 0)
	set(t, f.store, change("t/a", maxBytes(99)), time.Hour)
	f.awaitLimits("t/a", "warn 99")

	set(t, f.store, change("t/a", maxBytes(99)), time.Second)
	f.awaitLimits("t/a", "warn 20")
}

func TestExpiryIsNotALoss(t *testing.T) {
	entry := func(name string, expires time.Time) Entry {
		return Entry{Kind: KindOverride, Name: name, Settings: &config.Settings{}, Expires: expires}
	}
	old := Stored{Entries: []Entry{entry("due", time.Now()), entry("early", time.Now().Add(time.Hour)), entry("permanent", time.Time{})}}
	if lost := logStored(zap.NewNop(), old, Stored{}); lost != 2 {
		t.Errorf("%d entries count as lost, want 2", lost)
	}
}

func TestLoadWaitsForEtcd(t *testing.T) {
	f := newFixture(t, "")
	set(t, f.store, change("a", maxBytes(5), "/a/"), 0)
	f.etcd.Stop()
	loaded := make(chan error, 1)
	go func() { loaded <- f.Load(t.Context()) }()
	f.awaitLog("waiting for etcd")
	f.etcd.Restart()
	must(t, <-loaded)
	f.awaitLimits("a", "warn 5")
}

func TestBadFileLeavesTheOldRules(t *testing.T) {
	good := tenants("10KB")
	f, path := startWith(t, good)
	for _, bad := range []struct{ text, cause string }{
		{tenants("1,5Gi"), `q.yaml:5: rule "t": max_bytes`},
		{"# nothing\n", "is empty"},
		{strings.TrimSuffix(good, "KB\n"), "cut off in the middle of a line"},
	} {
		write(t, path, bad.text)
		f.awaitLog("error configuration not reloaded", bad.cause)
		f.awaitMetric(f.metrics.successful, 0)
		f.awaitLimits("t/a", "hard 10000")
	}
	must(t, os.Remove(path))
	f.awaitLog("error configuration not reloaded", "no such file")

	write(t, path, tenants("20")+"replicas: 2\nlisten: 127.0.0.1:1\n")
	f.awaitMetric(f.metrics.successful, 1)
	f.awaitLimits("t/a", "hard 20")
	f.awaitLog("setting changed", "setting:replicas", "old:1", "new:2")
	f.awaitLog("needs a restart", "setting:listen")
	if n := f.logs.FilterMessage("setting needs a restart").Len(); n != 1 || f.reloaded.Load().Replicas != 2 {
		t.Errorf("%d settings need a restart; reloaded %+v", n, f.reloaded.Load())
	}

	f.Reload()
	f.awaitMetric(f.metrics.successes, 2)
}

func TestCutOff(t *testing.T) {
	good := "replicas: 1\n" + tenants("10MiB")
	for text, want := range map[string]bool{
		"replicas: 2\n" + strings.TrimSuffix(tenants("10MiB"), "MiB\n"): true,
		"replicas: 1\n" + strings.TrimSuffix(tenants("20MiB"), "MiB\n"): true,
		"replicas: 2\n" + strings.TrimSuffix(tenants("10MiB"), "\n"):    false,
		good + "  max_keys: 5": false,
		tenants("20"):          false,
		"quotas: []":           false,
	} {
		if got := cutOff(text, good); got != want {
			t.Errorf("cutOff(%q) = %t", text, got)
		}
	}
}

func TestConfigMapSwap(t *testing.T) {
	dir := t.TempDir()
	publish := func(size string) {
		write(t, filepath.Join(dir, ".."+size, "q.yaml"), tenants(size))
		must(t, os.Symlink(".."+size, filepath.Join(dir, "..data_tmp")))
		must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	publish("10")
	path := filepath.Join(dir, "q.yaml")
	must(t, os.Symlink("..data/q.yaml", path))
	f := start(t, path)
	touched, stop := newFile(path, nil).watch(zap.NewNop())
	defer stop()
	for _, size := range []string{"20", "30"} {
		publish(size)
		select {
		case <-touched:
		case <-time.After(etcdtest.Patience):
			t.Fatal("only polling can see the swap")
		}
		f.awaitLimits("t/a", "hard "+size)
	}
}

func TestFileCutAtALineIsWaitedOut(t *testing.T) {
	path := filepath.Join(t.TempDir(), "q.yaml")
	write(t, path, tenants("10"))
	f := newFile(path, nil)
	f.settle, f.settleShorter = 0, time.Hour

	half, _, _ := strings.Cut(tenants("20"), "  mode")
	write(t, path, half)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if cfg, err := f.load(ctx); err == nil {
		t.Fatalf("loaded half a file: %+v", cfg.Quotas)
	}

	write(t, path, tenants("20"))
	cfg, err := f.load(t.Context())
	must(t, err)
	if got := *cfg.Quotas[0].MaxBytes; got != 20 {
		t.Errorf("max_bytes is %d", got)
	}
}
