// Package release opens what earlier releases read and wrote. Their own builds made
// the files under testdata, so those are never made again. Each zip file is a data
// directory, named after the release's commit. The other files are from f1ccf98.
package release

import (
	"archive/zip"
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap/zaptest"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/accounting/checkpoint"
	"github.com/quotaproxy/quotaproxy/internal/activity"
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

func dataDir(t *testing.T, release string) string {
	archive, err := zip.OpenReader("testdata/" + release + ".zip")
	check(t, err)
	defer archive.Close()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, archive))
	return dir
}

// migrated loads a release's checkpoint, saves it, and returns what the next start loads.
func migrated(t *testing.T, release string) (state accounting.State, keys map[string]accounting.Entry) {
	dir := dataDir(t, release)
	for range 2 {
		store, err := checkpoint.Open(dir, zaptest.NewLogger(t))
		check(t, err)
		loaded, clusterID, ok := store.Load()
		if !ok || clusterID == 0 {
			t.Fatalf("loaded: %t, cluster %d", ok, clusterID)
		}
		state = loaded
		check(t, store.Save(state, clusterID))
		store.Close()
	}
	keys = map[string]accounting.Entry{}
	for key, entry := range state.Index.Range([]byte{0}, nil) {
		keys[string(key)] = entry
	}
	return state, keys
}

func TestCheckpoint1(t *testing.T) {
	state, keys := migrated(t, "f1ccf98")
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

func TestCheckpoint2(t *testing.T) {
	state, keys := migrated(t, "fb18fd3")
	same(t, "keys", map[string]accounting.Entry{
		"/registry/configmaps/over/a":    {Size: 5000, ModRevision: 2},
		"/registry/configmaps/granted/a": {Size: 300, ModRevision: 3},
		"/t/acme/a":                      {Size: 200, ModRevision: 5},
		"/t/watched/a":                   {Size: 1500, ModRevision: 8},
		"/t/fast/a":                      {Size: 500, ModRevision: 9},
		"/t/loud/a":                      {Size: 1_000_000, ModRevision: 16},
	}, keys)
	same(t, "revision", 16, state.Revision)
	same(t, "floor", 5000, state.Floors["namespaces/over"].Level.Bytes)
	same(t, "ResourceQuota limits", map[string]keyspace.NamespaceQuota{"namespaces/granted": {MaxBytes: 4096, MaxKeys: keyspace.NoLimit}}, state.Quotas)
	same(t, "labels", keyspace.Labels{"granted": {"plan": "large"}}, state.Labels)
	history := map[string]int64{}
	for r := range state.History.Remnants(0) {
		history[r.Group] += r.Bytes
	}
	same(t, "history of tenants/acme", 159, history["tenants/acme"])
	same(t, "history of tenants/loud", 6_000_000, history["tenants/loud"])
}

func TestActivityFile1(t *testing.T) {
	dir, log := dataDir(t, "fb18fd3"), zaptest.NewLogger(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 2 { // as released, and as this build saves it again
		r := activity.NewRecorder(log)
		same(t, "revision", 16, r.Restore(activity.Read(dir, log)))
		type byLimit = map[string]activity.Violations
		for name, want := range map[string]activity.Counters{
			"tenants/acme":    {WrittenBytes: 350, Violations: activity.Violations{Rejected: 3}, ByLimit: byLimit{"max_bytes": {Rejected: 1}, "max_keys": {Rejected: 2}}},
			"tenants/fast":    {WrittenBytes: 500, Violations: activity.Violations{Rejected: 1}, ByLimit: byLimit{"max_write_rate": {Rejected: 1}}},
			"tenants/loud":    {WrittenBytes: 7_000_000, Violations: activity.Violations{Rejected: 9}, ByLimit: byLimit{"database": {Rejected: 9}}},
			"tenants/watched": {WrittenBytes: 1500, Violations: activity.Violations{Warned: 1}, ByLimit: byLimit{"max_bytes": {Warned: 1}}},
		} {
			got := r.Group(name)
			if got.Changed.IsZero() || got.LastRefusal.Group != name {
				t.Errorf("%s changed at %v, and its last refusal is %+v", name, got.Changed, got.LastRefusal)
			}
			want.Changed, want.LastRefusal = got.Changed, got.LastRefusal
			same(t, name, want, got)
		}
		const written = 1798720192
		same(t, "timeline", activity.Point{At: written, Keys: 1, Bytes: 200, Peak: 250, History: 159, Written: 350},
			r.Timeline(time.Unix(written+60, 0), time.Hour, "tenants/acme").At(written))
		r.Keep(ended, dir)
	}
}
