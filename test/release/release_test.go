// Package release opens what the release at commit f1ccf98 read and wrote.
// That build made the files under testdata, so they are never made again.
package release

import (
	"archive/zip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap/zaptest"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/accounting/checkpoint"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestConfig(t *testing.T) {
	got, err := config.Load("testdata/quotaproxy.yaml", nil)
	check(t, err)
	want := config.Default()
	want.Replicas, want.WhenStale, want.AuditInterval = 2, "reject", 24*time.Hour
	want.APIServer = &config.APIServer{Rule: "namespaces", Kubeconfig: "absent.conf", MaxBytes: new(config.Size(1 << 20))}
	want.Quotas = []config.Rule{
		{Name: "namespaces", Kubernetes: &config.Kubernetes{Per: "namespace", Events: "10%", ExceptResources: []string{"leases"}},
			Settings: config.Settings{Mode: "hard", MaxBytes: new(config.Size(1024)), Reserve: new(config.Size(512))}},
		{Name: "tenants", Prefixes: []string{"/t/{tenant}/"}, Settings: config.Settings{MaxBytes: new(config.Size(10_000_000))},
			Overrides: []config.Override{{Match: "b*", Settings: config.Settings{MaxKeys: new(int64(7)), MaxWriteRate: &config.Rate{Bytes: 1 << 20, Per: time.Minute}}}}},
	}
	same(t, "configuration", want, got)
}

func TestStoredRules(t *testing.T) {
	etcd := etcdtest.Start(t)
	text, err := os.ReadFile("testdata/stored.txt")
	check(t, err)
	values := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[key] = value
		_, err := etcd.Client.Put(t.Context(), key, value)
		check(t, err)
	}
	stored, err := rules.NewStore(etcdtest.Conn(t, etcd.URL)).List(t.Context())
	check(t, err)
	same(t, "malformed entries", nil, stored.Invalid)

	policy, err := rules.Merge(nil, stored)
	check(t, err)
	same(t, "all-warn", true, policy.AllWarn)
	same(t, "rules", []keyspace.Rule{{Name: "billing", Prefixes: []string{"/billing/"}, Ranges: []keyspace.Range{{Start: "/m", End: "/p"}},
		Settings: keyspace.Settings{Mode: new(keyspace.Hard), MaxBytes: new(int64(100 << 20)), WarnAt: new(0.07)}}}, policy.Rules.List())
	same(t, "overrides", map[string]keyspace.Settings{
		"tenants/acme": {MaxBytes: new(int64(2 << 30)), Rate: &keyspace.Rate{Bytes: 4 << 20, Per: time.Minute}}}, policy.Stored)

	// During an upgrade, replicas of the release read what this build writes.
	for _, e := range stored.Entries {
		value, err := e.Value()
		check(t, err)
		same(t, e.Key()+" written again", values[e.Key()], string(value))
	}
}

func TestCheckpoint(t *testing.T) {
	archive, err := zip.OpenReader("testdata/checkpoint.zip")
	check(t, err)
	defer archive.Close()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, archive))
	store, err := checkpoint.Open(dir, zaptest.NewLogger(t))
	check(t, err)
	defer store.Close()
	state, clusterID, ok := store.Load()
	if !ok || clusterID == 0 {
		t.Fatalf("loaded: %t, cluster %d", ok, clusterID)
	}

	keys := map[string]accounting.Entry{}
	for key, entry := range state.Index.Range([]byte{0}, nil) {
		keys[string(key)] = entry
	}
	same(t, "keys", map[string]accounting.Entry{
		"/registry/configmaps/over/a":             {Size: 5000, ModRevision: 2},
		"/registry/configmaps/granted/a":          {Size: 300, ModRevision: 3},
		"/t/acme/a":                               {Size: 100, ModRevision: 4},
		"/registry/example.com/widgets/granted/w": {Size: 96, ModRevision: 5, Terminating: true},
	}, keys)
	same(t, "revision", 5, state.Revision)
	same(t, "floors", map[string]accounting.Floor{"namespaces/over": {
		Level: accounting.Usage{Bytes: 5000, Keys: keyspace.NoLimit}, Limit: accounting.Usage{Bytes: 1024, Keys: keyspace.NoLimit}}}, state.Floors)
	same(t, "ResourceQuota limits", map[string]keyspace.NamespaceQuota{"namespaces/granted": {MaxBytes: 4096, MaxKeys: keyspace.NoLimit}}, state.Quotas)
}
