package integration

import (
	"fmt"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Unchecked, the rewrites would put 100 MB of history into a database of 32 MiB.
func TestWriteRateKeepsOneKeyFromFillingEtcd(t *testing.T) {
	f := startEtcd(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = 32 << 20 }).startProxy(`
when_stale: reject
quotas: [{name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 1MiB, max_write_rate: 4MiB/min}]`)
	passed := 0
	for i := range 1000 {
		if _, err := f.proxied.Do(f.ctx, etcdtest.Put("/t/noisy/state", 100_000)); err == nil {
			passed++
		} else if !etcdtest.IsRefusal(err) {
			t.Fatal(err)
		}
		if i%100 == 99 {
			f.do(f.proxied, etcdtest.Put(fmt.Sprint("/t/neighbour/", i), 1000))
		}
	}
	if burst := 4 << 20 / 100_000; passed < burst {
		t.Errorf("%d rewrites passed, want at least the burst of %d", passed, burst)
	}
	alarms, err := f.direct.AlarmList(f.ctx)
	if err != nil || len(alarms.Alarms) > 0 {
		t.Fatalf("alarms = %v, %v", alarms, err)
	}
	f.do(f.proxied, etcdtest.Put("/t/noisy/state", 99_999))
	f.awaitFresh()
	if hot := f.server.Enforcer().Hottest("", 1); len(hot) != 1 || string(hot[0].Key) != "/t/noisy/state" || hot[0].Writes != uint64(passed+1) {
		t.Fatalf("hottest = %+v after %d writes", hot, passed+1)
	}
}
