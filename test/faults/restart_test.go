//go:build e2e

package faults

import (
	"fmt"
	"os"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestKillUnderLoad(t *testing.T) {
	f := start(t)
	f.fill("old", 50, 100)
	r := f.startProxy(tenants)
	l := f.startLoad(8, r.client)
	for range 2 {
		l.press(100)
		r.awaitSaved()
		l.press(100)
		r.restart()
		r.wantExact()
		r.wantScans()
	}
	// The audit that confirms the resumed ledger runs beside the writers.
	r.awaitMetric(1, "ledger_audits_total", "result", "clean")
	l.wantWithin(limit)
	r.wantExact()
	r.wantScans()
}

func TestRestartNeedsNoScan(t *testing.T) {
	f := start(t)
	f.fill("old", 50, 100)
	f.do(f.direct, etcdtest.Put("/ungrouped/a", 300), etcdtest.Put("/ungrouped/b", 400))
	r := f.startProxy(tenants)
	r.wantScans("start")
	r.stop()

	f.fill("old", 20, 250)
	f.do(f.direct, clientv3.OpDelete("/t/3/", clientv3.WithPrefix()), etcdtest.Put("/t/new/k", 99))
	r.RewriteConfig(r.config(fmt.Sprintf(`
when_stale: reject
quotas:
  - {name: t, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: %d}
  - {name: added, prefixes: [/ungrouped/], mode: hard, max_bytes: 700}`, limit)))
	r.restart()
	r.wantExact()
	if g := r.Usage().Group("added"); g.Bytes != 700 || g.Keys != 2 {
		t.Errorf("the new rule's group is %+v", g)
	}
	r.wantRefused(etcdtest.Put("/ungrouped/c", 20))
	r.wantScans()
}

func TestWritesAndCompactionWhileDown(t *testing.T) {
	f := start(t)
	f.fill("old", 50, 100)
	r := f.startProxy(tenants)
	r.stop()

	f.fill("new", 20, 250)
	f.do(f.direct, clientv3.OpDelete("/t/3/", clientv3.WithPrefix()))
	f.compact()
	r.restart()
	r.wantExact()
	r.wantScans("compacted")
	r.WaitLog("etcd has compacted the ledger's revision")
	r.wantEnforced()
}

func TestStartWhileEtcdIsDown(t *testing.T) {
	f := start(t)
	f.etcd.Kill()
	r := f.launchProxy(tenants, t.TempDir())
	r.WaitLog("waiting for etcd")
	r.awaitUnready("the ledger has not caught up")
	if _, err := r.Get("/livez"); err != nil {
		t.Error(err)
	}
	if _, err := r.client.Do(f.ctx, etcdtest.Put("/t/a/k", 100)); status.Code(err) != codes.Unavailable {
		t.Errorf("a write got %v, want Unavailable", err)
	}
	r.stop() // waiting for etcd must not hold up the exit

	r.Restart()
	r.awaitUnready("the ledger has not caught up")
	f.etcd.Restart()
	f.fill("k", 10, 100)
	r.WaitReady()
	r.wantExact()
	r.wantEnforced()
}

func TestRestartsGrantNoNewReserve(t *testing.T) {
	const (
		reserve = 30_000
		bulk    = 5 * limit
		object  = "/registry/configmaps/full/growing"
		step    = 1000
	)
	f := start(t)
	size := 100
	f.do(f.direct, etcdtest.Put("/registry/secrets/full/bulk", bulk), etcdtest.Put(object, size))
	r := f.startProxy(fmt.Sprintf(`
when_stale: reject
quotas: [{name: ns, kubernetes: {per: namespace}, mode: hard, max_bytes: %d, reserve: %d}]`, limit, reserve))
	wantRoom := func(when string, want int) {
		t.Helper()
		before := size
		err := r.settled(etcdtest.Put(object, size+step))
		for ; err == nil && size-before <= reserve; err = r.settled(etcdtest.Put(object, size+step)) {
			size += step
		}
		if size-before != want || !etcdtest.IsRefusal(err) {
			t.Fatalf("%s, updates grew the namespace by %d bytes, want %d; the last got %v", when, size-before, want, err)
		}
	}
	wantRoom("at first", reserve/3)

	r.stop()
	r.restart()
	wantRoom("after a restart", 0)

	r.awaitSaved()
	r.restart()
	wantRoom("after a crash", 0)

	r.stop()
	f.fill("k", 2, 100)
	f.compact()
	r.restart()
	r.wantScans("compacted")
	wantRoom("after a restart that had to scan", 0)

	r.stop()
	f.fillWide(longBacklog, 1)
	r.restart()
	r.wantScans("backlog")
	wantRoom("after a restart that chose to scan", 0)

	r.stop()
	f.check(os.RemoveAll(r.dataDir))
	r.restart()
	wantRoom("with no checkpoint", reserve/3)
}
