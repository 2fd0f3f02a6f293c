//go:build e2e

// Package faults breaks the proxy, its disk, its link and etcd, all of them real,
// and checks what docs/reliability.md says comes of it.
package faults

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const limit = 20_000

// With reject, not even a machine too busy to keep the ledger fresh excuses an overshoot.
var tenants = tenantsWhenStale("reject")

func tenantsWhenStale(policy string) string {
	return fmt.Sprintf(`
when_stale: %s
quotas: [{name: t, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: %d}]`, policy, limit)
}

// fixture is one test's etcd.
type fixture struct {
	*testing.T
	ctx    context.Context
	etcd   *harness.Member
	direct *clientv3.Client
}

// replica is a proxy with a data directory, and a link to etcd, of its own.
type replica struct {
	*harness.Proxy
	f       *fixture
	dataDir string
	link    *etcdtest.Link
	client  *clientv3.Client
}

func start(t *testing.T) *fixture {
	t.Parallel()
	etcd := harness.StartEtcd(t, harness.WithFlags("--unsafe-no-fsync"))
	harness.Binary(t) // built before the clock starts
	ctx, cancel := context.WithTimeout(t.Context(), 3*etcdtest.Patience)
	t.Cleanup(cancel)
	return &fixture{T: t, ctx: ctx, etcd: etcd, direct: etcd.Client}
}

func (f *fixture) startProxy(yaml string) *replica {
	f.Helper()
	r := f.launchProxy(yaml, filepath.Join(f.TempDir(), "data"))
	r.WaitReady()
	return r
}

func (f *fixture) launchProxy(yaml, dataDir string) *replica {
	f.Helper()
	r := &replica{f: f, dataDir: dataDir, link: etcdtest.NewLink(f, f.etcd.URL)}
	r.Proxy = harness.StartProxy(f, r.config(yaml), r.link.URL)
	r.client = harness.Client(f, clientv3.Config{Endpoints: []string{r.URL}})
	return r
}

func (r *replica) config(yaml string) string { return fmt.Sprintf("data_dir: %q\n%s", r.dataDir, yaml) }

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) do(client *clientv3.Client, ops ...clientv3.Op) {
	f.Helper()
	for _, op := range ops {
		_, err := client.Do(f.ctx, op)
		f.check(err)
	}
}

// fill writes keys straight to etcd, one revision each, spread over five tenants.
func (f *fixture) fill(name string, keys, size int) {
	f.Helper()
	for i := range keys {
		f.do(f.direct, etcdtest.Put(fmt.Sprintf("/t/%d/%s-%d", i%5, name, i), size))
	}
}

func (f *fixture) head() int64 {
	f.Helper()
	reply, err := f.direct.Get(f.ctx, "head")
	f.check(err)
	return reply.Header.Revision
}

func (f *fixture) compact() {
	f.Helper()
	_, err := f.direct.Compact(f.ctx, f.head(), clientv3.WithCompactPhysical())
	f.check(err)
}

// settled sends op until the answer is final: Unavailable is the proxy's word
// for "try again".
func (r *replica) settled(op clientv3.Op) (err error) {
	r.f.Helper()
	etcdtest.Eventually(r.f, "a verdict", func() error {
		if _, err = r.client.Do(r.f.ctx, op); status.Code(err) == codes.Unavailable {
			return err
		}
		return nil
	})
	return err
}

func (r *replica) wantRefused(op clientv3.Op) {
	r.f.Helper()
	if err := r.settled(op); !etcdtest.IsRefusal(err) {
		r.f.Fatalf("got %v, want a refusal", err)
	}
}

type amount struct{ Bytes, Keys int64 }

// wantExact compares the first figures that the proxy calls caught up with a
// scan at their revision. It does not try again, so that no audit can hide drift.
func (r *replica) wantExact() {
	f := r.f
	f.Helper()
	head := f.head()
	usage := r.Usage()
	if usage.Revision < head {
		f.Fatalf("the proxy calls revision %d current, but etcd was at %d", usage.Revision, head)
	}
	reply, err := f.direct.Get(f.ctx, "/t/", clientv3.WithPrefix(), clientv3.WithRev(usage.Revision))
	f.check(err)
	scan, proxy := map[string]amount{}, map[string]amount{}
	for _, kv := range reply.Kvs {
		name := "t/" + strings.Split(string(kv.Key), "/")[2]
		scan[name] = amount{scan[name].Bytes + int64(len(kv.Key)+len(kv.Value)), scan[name].Keys + 1}
	}
	for _, g := range usage.Groups {
		if strings.HasPrefix(g.Name, "t/") {
			proxy[g.Name] = amount{g.Bytes, g.Keys}
		}
	}
	if diff := cmp.Diff(scan, proxy); diff != "" {
		f.Fatalf("usage at revision %d (-scan +proxy):\n%s", usage.Revision, diff)
	}
}

// wantEnforced fills a new tenant to the byte.
func (r *replica) wantEnforced() {
	r.f.Helper()
	r.f.check(r.settled(etcdtest.Put("/t/probe/k", limit)))
	r.wantRefused(etcdtest.Put("/t/probe/k", limit+1))
	r.f.check(r.settled(clientv3.OpDelete("/t/probe/k")))
}

// metric takes the name without its prefix, and at most one label and its value.
func (r *replica) metric(name string, label ...string) int64 {
	r.f.Helper()
	labels := map[string]string{}
	if len(label) == 2 {
		labels[label[0]] = label[1]
	}
	sum, found := r.Metric("quotaproxy_"+name, labels)
	if !found {
		r.f.Fatalf("there is no metric %s%q", name, label)
	}
	return int64(sum)
}

func (r *replica) awaitMetric(atLeast int64, name string, label ...string) {
	r.f.Helper()
	etcdtest.Eventually(r.f, fmt.Sprintf("%s%q to reach %d", name, label, atLeast), func() error {
		if got := r.metric(name, label...); got < atLeast {
			return fmt.Errorf("it is %d", got)
		}
		return nil
	})
}

// awaitIdle waits for the writes that have outlived their clients.
func (r *replica) awaitIdle() {
	r.f.Helper()
	etcdtest.Eventually(r.f, "writes to end", func() error {
		if n := r.metric("waiting_writes") + r.metric("reservations"); n > 0 {
			return fmt.Errorf("%d are under way", n)
		}
		return nil
	})
}

func (r *replica) awaitSaved() {
	r.f.Helper()
	r.awaitMetric(r.f.head(), "checkpoint_revision")
}

// wantScans requires that the running process has built a ledger once for each
// of these reasons, and for no other.
func (r *replica) wantScans(reasons ...string) {
	r.f.Helper()
	for _, reason := range reasons {
		if got := r.metric("ledger_rebuilds_total", "reason", reason); got != 1 {
			r.f.Errorf("%d scans for the reason %q, want 1", got, reason)
		}
	}
	if got := r.metric("ledger_rebuilds_total"); got != int64(len(reasons)) {
		r.f.Errorf("%d scans, want only %q", got, reasons)
	}
}

func (r *replica) awaitUnready(cause string) {
	r.f.Helper()
	etcdtest.Eventually(r.f, "/readyz to fail", func() error {
		if _, err := r.Get("/readyz"); err == nil || !strings.Contains(err.Error(), "503") || !strings.Contains(err.Error(), cause) {
			return fmt.Errorf("its error is %w, want %q", err, cause)
		}
		return nil
	})
}

func (r *replica) stop() {
	r.f.Helper()
	if code := r.Stop(); code != 0 {
		r.f.Fatalf("the proxy exited with %d", code)
	}
}

func (r *replica) restart() {
	r.f.Helper()
	r.Restart()
	r.WaitReady()
}
