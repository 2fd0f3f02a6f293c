//go:build e2e

package faults

import (
	"fmt"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/history"
)

func TestPauseWhileEtcdCompacts(t *testing.T) {
	f := start(t)
	f.fill("old", 50, 100)
	r := f.startProxy(tenants)
	r.Freeze()
	// More than etcd and the connection buffer, so that the watch falls behind.
	for range 600 {
		f.do(f.direct, etcdtest.Put("/churn", 16<<10))
	}
	f.fill("new", 20, 200)
	f.do(f.direct, clientv3.OpDelete("/t/3/", clientv3.WithPrefix()), etcdtest.Put("/churn", 10))
	f.compact()
	r.Thaw()
	r.wantExact()
	r.wantScans("start", "compacted")
	r.wantEnforced()
}

func TestLinkFails(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"cut", "silent"} {
		t.Run(how, func(t *testing.T) {
			f := start(t)
			f.fill("old", 50, 100)
			r := f.startProxy(tenants)
			l := f.startLoad(8, r.client)
			l.press(100)
			if how == "cut" {
				r.link.Cut()
			} else {
				r.link.Freeze()
			}
			f.fill("new", 20, 200)
			f.do(f.direct, clientv3.OpDelete("/t/3/", clientv3.WithPrefix()))
			r.awaitUnready("etcd does not answer")
			r.awaitMetric(1, "ledger_stale")

			r.link.Resume()
			r.WaitReady()
			r.wantExact()
			l.press(100)
			l.wantWithin(limit)
			r.wantScans("start")
		})
	}
}

func TestEtcdCrashesUnderLoad(t *testing.T) {
	f := start(t)
	f.etcd.Flags = append(f.etcd.Flags, "--unsafe-no-fsync=false") // or it might forget what it has confirmed
	f.etcd.Restart()
	r := f.startProxy(tenants)
	l := f.startLoad(8, r.client)
	l.press(100)
	f.etcd.Restart()
	r.wantExact()
	l.press(100)
	l.wantWithin(limit)
	r.wantScans("start")
}

func TestWhenStale(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allow", "reject"} {
		t.Run(policy, func(t *testing.T) {
			f := start(t)
			f.do(f.direct, etcdtest.Put("/t/full/k", limit))
			r := f.startProxy(tenantsWhenStale(policy))
			r.wantRefused(etcdtest.Put("/t/full/more", 100))
			events := r.client.Watch(f.ctx, "/t/flow/", clientv3.WithPrefix(), clientv3.WithRev(f.head()))

			r.link.HoldWatch()
			r.wantFlowing(events) // before the proxy can know
			r.awaitMetric(1, "ledger_stale")
			r.wantFlowing(events)

			_, err := r.client.Do(f.ctx, etcdtest.Put("/t/full/more", 100))
			if policy == "allow" {
				f.check(err)
				r.WaitLog("letting writes to hard groups through unchecked")
			} else if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "has not caught up") {
				t.Fatalf("growth got %v, want Unavailable", err)
			}
			if got := r.metric("stale_writes_total", "action", policy+"ed"); got == 0 || got != r.metric("stale_writes_total") {
				t.Errorf("%d of %d stale writes were %sed", got, r.metric("stale_writes_total"), policy)
			}
			r.wantFlowing(events)
			r.WaitReady()
			if unchecked := r.metric("ledger_unchecked") == 1; unchecked != (policy == "allow") {
				t.Errorf("ledger_unchecked is %t", unchecked)
			}
			if r.metric("ledger_stale") != 1 {
				t.Fatal("the watch was not held back throughout")
			}

			r.link.Resume()
			r.wantExact()
			want := map[string]int64{"allow": limit + 100, "reject": limit}[policy]
			if g := r.Usage().Group("t/full"); g.Bytes != want {
				t.Errorf("the full group holds %d bytes, want %d", g.Bytes, want)
			}
			r.wantRefused(etcdtest.Put("/t/full/yet-more", 100))
			r.wantEnforced()
		})
	}
}

func TestOneRuleHoldsWhileTheLedgerIsStale(t *testing.T) {
	const oneRule, limit, size = `quotas: [{name: t, prefixes: "/t/{tenant}/", mode: hard, max_bytes: 1MiB}]`, 1 << 20, 50_000
	f := start(t)
	r := f.startProxy(oneRule)
	r.link.HoldWatch()
	f.do(f.direct, etcdtest.Put("/t/other/unseen", limit+2*size))
	r.awaitMetric(1, "ledger_stale")
	fill := func(name string) (passed int) {
		for i := range 2 * limit / size {
			if _, err := r.client.Do(f.ctx, etcdtest.Put(fmt.Sprint("/t/a/", name, i), size)); err == nil {
				passed++
			} else if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "estimate") {
				t.Fatalf("growth got %v, want Unavailable", err)
			}
		}
		return passed
	}
	if passed := fill("first"); passed != limit/size {
		t.Errorf("%d puts passed, want %d", passed, limit/size)
	}
	// A group with room keeps writing, and the full one has its ways down.
	rename := clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpDelete("/t/a/first1", clientv3.WithPrefix()), etcdtest.Put("/t/a/firstly", 10*size)}, nil)
	f.do(r.client, etcdtest.Put("/t/b/k", limit), etcdtest.Put("/t/other/unseen", limit+1), rename, clientv3.OpDelete("/t/a/first", clientv3.WithPrefix()))
	if passed := fill("second"); passed != limit/size {
		t.Errorf("%d puts passed after the delete, want %d", passed, limit/size)
	}
	if r.metric("ledger_stale") != 1 || r.metric("ledger_unchecked") != 0 {
		t.Fatal("the estimate was not in force throughout")
	}

	r.link.Resume()
	r.wantExact()
	if peak := history.Peak(history.Replay(t, f.direct, "/t/a/")); peak.Bytes > limit {
		t.Errorf("the group held %d bytes", peak.Bytes)
	}
}

func TestARenamePassesWhileTheLedgerIsStale(t *testing.T) {
	f := start(t)
	r := f.startProxy(tenantsWhenStale("reject"))
	r.link.HoldWatch()
	f.do(f.direct, etcdtest.Put("/t/full/old", limit))
	r.awaitMetric(1, "ledger_stale")
	rename := func(to string) clientv3.Op {
		return clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpDelete("/t/full/old"), etcdtest.Put(to, limit)}, nil)
	}
	f.do(r.client, rename("/t/full/new"))
	if _, err := r.client.Do(f.ctx, rename("/t/full/again")); status.Code(err) != codes.Unavailable {
		t.Errorf("spending the key again got %v, want Unavailable", err)
	}
}

// wantFlowing reads, shrinks, deletes, renews and revokes through the proxy, on
// keys that the ledger need not know, and expects each event on the watch.
func (r *replica) wantFlowing(events clientv3.WatchChan) {
	f := r.f
	f.Helper()
	lease, err := r.client.Grant(f.ctx, 600)
	f.check(err)
	f.do(f.direct, etcdtest.Put("/t/flow/plain", 500), etcdtest.Put("/t/flow/leased", 500, clientv3.WithLease(lease.ID)))
	reply, err := r.client.Get(f.ctx, "/t/flow/", clientv3.WithPrefix())
	if err != nil || reply.Count != 2 {
		f.Fatalf("a read got %v, %v", reply, err)
	}
	f.do(r.client, etcdtest.Put("/t/flow/plain", 400), clientv3.OpDelete("/t/flow/plain"), etcdtest.Put("/ungrouped", 100))
	_, err = r.client.KeepAliveOnce(f.ctx, lease.ID)
	f.check(err)
	_, err = r.client.Revoke(f.ctx, lease.ID)
	f.check(err)

	const want = "PUT plain, PUT leased, PUT plain, DELETE plain, DELETE leased"
	var got []string
	for len(got) < 5 {
		batch, open := <-events
		if !open {
			f.Fatalf("the watch ended after %q", got)
		}
		for _, event := range batch.Events {
			got = append(got, event.Type.String()+" "+strings.TrimPrefix(string(event.Kv.Key), "/t/flow/"))
		}
	}
	if strings.Join(got, ", ") != want {
		f.Fatalf("the watch gave %q, want %s", got, want)
	}
}
