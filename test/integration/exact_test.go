package integration

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/history"
)

func TestUsageEqualsAScanWhoeverWrote(t *testing.T) {
	f := startEtcd(t)
	f.do(f.direct, etcdtest.Put("/t/0/before", 700), etcdtest.Put("/t/gone/before", 50), etcdtest.Put("/elsewhere", 30))
	f.startProxy(`
quotas:
  - {name: tenants, prefixes: ["/t/{tenant}/"]}
  - {name: all, prefixes: [/t/]}`)
	expiring, err := f.proxied.Grant(f.ctx, 1)
	f.check(err)
	lasting, err := f.direct.Grant(f.ctx, 600)
	f.check(err)
	f.do(f.proxied, etcdtest.Put("/t/expired/key", 99, clientv3.WithLease(expiring.ID)), clientv3.OpDelete("/t/gone/before"))

	var writers sync.WaitGroup
	for id, client := range []*clientv3.Client{f.direct, f.proxied, f.direct, f.proxied} {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(2, uint64(id)))
			for range 150 {
				dir := fmt.Sprintf("/t/%d/%d", random.IntN(4), random.IntN(5))
				key, size := fmt.Sprint(dir, "/\xff\x00", random.IntN(9)), 20+random.IntN(3000)
				ops := []clientv3.Op{
					etcdtest.Put(key, size), etcdtest.Put(key, size), etcdtest.Put(key, size, clientv3.WithLease(lasting.ID)),
					txn(etcdtest.Put(key, size), etcdtest.Put(key+"+", size)), clientv3.OpDelete(key),
					txn(etcdtest.Put(key, size), clientv3.OpDelete("/t/3/4", clientv3.WithFromKey())),
				}
				if _, err := client.Do(f.ctx, ops[random.IntN(len(ops))]); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	_, err = f.direct.Revoke(f.ctx, lasting.ID)
	f.check(err)
	etcdtest.Eventually(t, "the lease to expire", func() error {
		if u := history.Scan(t, f.direct, "/t/expired/"); u.Keys > 0 {
			return fmt.Errorf("%+v", u)
		}
		return nil
	})

	f.awaitFresh()
	prefixes := map[string]string{"all": "/t/", "tenants/0": "/t/0/", "tenants/1": "/t/1/", "tenants/2": "/t/2/", "tenants/3": "/t/3/"}
	// These hold no key, and stay listed for their history.
	prefixes["tenants/expired"], prefixes["tenants/gone"] = "/t/expired/", "/t/gone/"
	report := f.server.Enforcer().Usage()
	for _, g := range report.Groups {
		want := history.Scan(t, f.direct, prefixes[g.Name])
		if got := (history.Usage{Revision: report.Revision, Bytes: g.Bytes, Keys: g.Keys}); got != want {
			t.Errorf("%s = %+v, but a scan finds %+v", g.Name, got, want)
		}
	}
	if len(report.Groups) != len(prefixes) || report.Ungrouped.Bytes != 30 {
		t.Errorf("report = %+v, want %d groups and 30 bytes outside them", report, len(prefixes))
	}
}
