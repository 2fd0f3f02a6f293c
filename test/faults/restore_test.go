//go:build e2e

package faults

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func (f *fixture) snapshot() string {
	f.Helper()
	file := filepath.Join(f.TempDir(), "snapshot.db")
	harness.Etcdctl(f, f.etcd.URL, "snapshot", "save", file).OK()
	return file
}

func (f *fixture) clusterID() uint64 {
	f.Helper()
	reply, err := f.direct.Get(f.ctx, "id")
	f.check(err)
	return reply.Header.ClusterId
}

// The first history goes on for 20 revisions after the snapshot. The second
// writes the same keys at the same revisions, with other sizes.
func TestRestore(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name      string
		wipe      bool
		flags     []string
		revisions int
		reason    string
	}{
		{name: "lower", revisions: 5, reason: "history"},
		{name: "equal", revisions: 20, reason: "history"},
		{name: "higher", revisions: 35, reason: "history"},
		{name: "bumped", flags: []string{"--bump-revision=1000000", "--mark-compacted"}, reason: "compacted"},
		{name: "wiped", wipe: true, revisions: 60, reason: "history"},
	} {
		for _, proxy := range []string{"stopped", "running"} {
			t.Run(c.name+"/"+proxy, func(t *testing.T) {
				f := start(t)
				f.fill("old", 30, 100)
				snapshot, id := f.snapshot(), f.clusterID()
				r := f.startProxy(tenants)
				f.fill("new", 20, 200)
				r.wantExact()
				if proxy == "stopped" {
					r.stop()
				}

				// The proxy must not see the second history before it is that long.
				r.link.Cut()
				if c.wipe {
					f.etcd.DataDir += "-wiped"
				} else {
					f.etcd.Restore(snapshot, c.flags...)
				}
				f.etcd.Restart()
				f.fill("new", c.revisions, 300)
				if f.clusterID() != id {
					t.Fatal("the cluster id changed, which gives the restore away")
				}
				r.link.Resume()

				scans := []string{c.reason, "start"}
				if proxy == "stopped" {
					r.Restart()
					scans = scans[:1]
				}
				r.wantExact()
				r.wantScans(scans...)
				r.WaitLog("restored")
				r.wantEnforced()

				// The checkpoint has followed, even to a lower revision.
				r.stop()
				r.restart()
				r.wantExact()
				r.wantScans()
			})
		}
	}
}

func TestRestoreUnderLoad(t *testing.T) {
	f := start(t)
	r := f.startProxy(tenants)
	l := f.startLoad(8, r.client)
	l.press(100)
	snapshot := f.snapshot()
	l.press(300)
	f.etcd.Restore(snapshot)
	f.etcd.Restart()
	r.wantExact()
	l.press(100)
	l.wantWithin(limit)
	r.wantExact()
	r.wantScans("start", "history")
}

// Two histories that differ in one old key pass the check at a resume.
func TestAuditFindsARestoreThatLooksAlike(t *testing.T) {
	f := start(t)
	f.fill("old", 100, 100)
	snapshot := f.snapshot()
	write := func(size int) {
		f.do(f.direct, etcdtest.Put("/t/0/odd", size))
		f.fill("new", 40, 100)
	}
	write(200)
	r := f.startProxy(tenants)
	r.stop()
	f.etcd.Restore(snapshot)
	f.etcd.Restart()
	write(201)

	r.restart()
	r.awaitMetric(1, "ledger_audits_total", "result", "repaired")
	if got := r.metric("ledger_drift_keys"); got != 1 {
		t.Errorf("ledger_drift_keys = %d, want 1", got)
	}
	r.wantExact()
	r.wantScans("drift")
}

func TestVerify(t *testing.T) {
	f := start(t)
	other := harness.StartEtcd(t)
	f.do(f.direct, etcdtest.Put("/t/a/k", 100))
	f.do(other.Client, etcdtest.Put("/t/a/k", 101))
	r := f.startProxy("audit_interval: 1s" + tenants)
	verify := func(etcd *harness.Member) *harness.Command {
		return harness.Quotaproxy(t, "verify", "--admin", r.AdminURL, "--endpoints", etcd.URL)
	}
	if out := verify(other).Fails(fmt.Sprint("drift at revision ", f.head())).Stdout; !strings.Contains(out, "t/a") {
		t.Errorf("verify does not name the group:\n%s", out)
	}

	l := f.startLoad(4, r.client)
	l.press(100)
	if out := verify(f.etcd).OK(); !strings.HasPrefix(out, "No drift") {
		t.Errorf("verify under load printed:\n%s", out)
	}
	r.awaitMetric(2, "ledger_audits_total", "result", "clean")
	r.wantScans("start")
}
