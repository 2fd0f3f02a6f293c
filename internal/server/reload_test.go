package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/rules"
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

// fixture is a whole proxy in front of a real etcd.
type fixture struct {
	*Server
	t     *testing.T
	etcd  *etcdtest.Etcd
	store *rules.Store
	logs  *observer.ObservedLogs
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, etcd: etcdtest.Start(t)}
	f.store = rules.NewStore(etcdtest.Conn(t, f.etcd.URL))
	t.Setenv("QUOTAPROXY_ETCD_ENDPOINTS", f.etcd.URL)
	t.Setenv("QUOTAPROXY_LISTEN", "127.0.0.1:0")
	t.Setenv("QUOTAPROXY_ADMIN_LISTEN", "127.0.0.1:0")
	return f
}

func (f *fixture) open(path string) Options {
	file, cfg, err := OpenFile(path, nil, "")
	must(f.t, err)
	core, logs := observer.New(zap.InfoLevel)
	f.logs = logs
	return Options{Config: cfg, File: file, Log: zap.New(core)}
}

func (f *fixture) start(o Options) {
	var err error
	f.Server, err = Start(o)
	must(f.t, err)
	f.t.Cleanup(f.Stop)
}

func start(t *testing.T, path string) *fixture {
	f := newFixture(t)
	f.start(f.open(path))
	return f
}

func (f *fixture) set(name string, settings keyspace.Settings, ttl time.Duration, prefixes ...string) {
	f.t.Helper()
	_, err := f.store.Set(f.t.Context(), keyspace.Rule{Name: name, Prefixes: prefixes, Settings: settings}, ttl)
	must(f.t, err)
}

func maxBytes(n int64) keyspace.Settings { return keyspace.Settings{MaxBytes: &n} }

func startWith(t *testing.T, text string) (*fixture, string) {
	path := filepath.Join(t.TempDir(), "q.yaml")
	write(t, path, text)
	return start(t, path), path
}

func (f *fixture) awaitLimits(group, want string) {
	f.t.Helper()
	etcdtest.Eventually(f.t, group+" to be "+want, func() error {
		l := f.Enforcer().Policy().Limits(group)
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

	f.set("t", maxBytes(20), 0, "/other/{x}/")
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

	f.set("tenant/a", maxBytes(1), 0)
	f.awaitLog("has no effect", "tenant/a")
}

func TestTemporaryRaiseLeavesTheOverrideBeneath(t *testing.T) {
	f, _ := startWith(t, tenants("10"))
	f.set("t/a", keyspace.Settings{Mode: new(keyspace.Warn), MaxBytes: new(int64(20))}, 0)
	f.set("t/a", maxBytes(99), time.Hour)
	f.awaitLimits("t/a", "warn 99")

	f.set("t/a", maxBytes(99), time.Second)
	f.awaitLimits("t/a", "warn 20")
}

func TestExpiryIsNotALoss(t *testing.T) {
	entry := func(name string, expires time.Time) rules.Entry {
		return rules.Entry{Kind: rules.KindOverride, Rule: keyspace.Rule{Name: name}, Expires: expires}
	}
	old := rules.Stored{Entries: []rules.Entry{entry("due", time.Now()), entry("early", time.Now().Add(time.Hour)), entry("permanent", time.Time{})}}
	if lost := logStored(zap.NewNop(), old, rules.Stored{}); lost != 2 {
		t.Errorf("%d entries count as lost, want 2", lost)
	}
}

func TestStoredRulesWaitForEtcd(t *testing.T) {
	f := newFixture(t)
	f.set("a", maxBytes(5), 0, "/a/")
	f.etcd.Stop()
	f.start(f.open(""))
	f.awaitLog("waiting for etcd")
	f.etcd.Restart()
	f.awaitLimits("a", "warn 5")
}

func TestReloadBeforeTheStoredRulesHaveLoaded(t *testing.T) {
	f, path := newFixture(t), filepath.Join(t.TempDir(), "q.yaml")
	f.set("t/stored", maxBytes(5), 0)
	f.etcd.Stop()
	write(t, path, tenants("10")+"when_stale: reject\n")
	f.start(f.open(path))
	f.awaitLog("waiting for etcd")
	client := pb.NewKVClient(etcdtest.Conn(t, "http://"+f.ClientAddr().String()))
	// With no etcd the put fails either way, so the count tells what the proxy decided.
	letThrough := func() bool {
		if _, err := client.Put(t.Context(), &pb.PutRequest{Key: []byte("/t/a/k")}); err == nil {
			t.Fatal("a put passed with no etcd")
		}
		return f.Enforcer().Health().StaleAllowed > 0
	}
	if letThrough() {
		t.Fatal("when_stale: reject let growth through")
	}

	write(t, path, tenants("20")+"when_stale: allow\n")
	f.awaitLog("configuration reloaded")
	f.awaitLimits("t/a", "hard 20")
	if !letThrough() {
		t.Error("when_stale: allow is not in force")
	}

	f.etcd.Restart()
	f.awaitLimits("t/stored", "hard 5")
	f.awaitLimits("t/a", "hard 20")
}

func TestTheDatabaseSectionReloads(t *testing.T) {
	f, path := newFixture(t), filepath.Join(t.TempDir(), "q.yaml")
	write(t, path, tenants("10"))
	f.start(f.open(path))
	write(t, path, tenants("10")+"database: {mode: hard, quota: 1GiB, tight_at: 50%}\n")
	f.awaitLog("configuration reloaded")
	if got, want := f.Enforcer().Policy().Brake(), (keyspace.Database{Mode: keyspace.Hard, Quota: 1 << 30, TightAt: 0.5}); got != want {
		t.Errorf("the brake has %+v, want %+v", got, want)
	}
}

func TestEditDuringStartUpIsLoaded(t *testing.T) {
	f, path := newFixture(t), filepath.Join(t.TempDir(), "q.yaml")
	write(t, path, tenants("10"))
	options := f.open(path)
	write(t, path, tenants("20"))
	f.start(options)
	f.awaitLimits("t/a", "hard 20")
}

func TestBadFileLeavesTheOldRules(t *testing.T) {
	good := tenants("10KB")
	f, path := startWith(t, good)
	for _, bad := range []struct{ text, cause string }{
		{tenants("1,5Gi"), `q.yaml:5: rule "t": max_bytes`},
		{good + "  except: [&p " + strings.Repeat("x", 1<<20) + strings.Repeat(", *p", 20_000) + "]\n", "aliases expand"},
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

	write(t, path, tenants("20")+"replicas: 2\naudit_interval: 1h\n")
	f.awaitMetric(f.metrics.successful, 1)
	f.awaitLimits("t/a", "hard 20")
	f.awaitMetric(f.metrics.replicas, 2)
	f.awaitLog("setting changed", "setting:replicas", "old:0", "new:2")
	f.awaitLog("needs a restart", "setting:audit_interval")
	if n := f.logs.FilterMessage("setting needs a restart").Len(); n != 1 {
		t.Errorf("%d settings need a restart", n)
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
	for _, size := range []string{"20", "30"} {
		publish(size)
		f.awaitLimits("t/a", "hard "+size)
	}
}

func TestFileCutAtALineIsWaitedOut(t *testing.T) {
	path := filepath.Join(t.TempDir(), "q.yaml")
	write(t, path, tenants("10"))
	f, _, err := OpenFile(path, nil, "")
	must(t, err)
	now := time.Now()

	half, _, _ := strings.Cut(tenants("20"), "  mode")
	write(t, path, half)
	if f.poll(now) || f.poll(now.Add(settleShorter-1)) {
		t.Fatal("half a file counts as settled")
	}

	write(t, path, tenants("20"))
	if now = now.Add(settleShorter); f.poll(now) || !f.poll(now.Add(pollInterval)) {
		t.Fatal("the whole file does not settle in exactly one poll")
	}
	cfg, err := f.load()
	must(t, err)
	if got := *cfg.Quotas[0].MaxBytes; got != 20 {
		t.Errorf("max_bytes is %d", got)
	}
}
