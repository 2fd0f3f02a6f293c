//go:build e2e

package faults

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// Not parallel: a machine that is too busy makes the ledger stale by itself.
func TestASickMemberLiftsNoLimit(t *testing.T) {
	freeze := func(_ *harness.Cluster, m *harness.Member) { m.Freeze() }
	for name, fault := range map[string]struct {
		leader bool
		begin  func(*harness.Cluster, *harness.Member)
	}{
		"a member lags":        {false, func(c *harness.Cluster, m *harness.Member) { c.Lag(m, 1200*time.Millisecond) }},
		"a member is frozen":   {false, freeze},
		"the leader is frozen": {true, freeze},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := harness.StartCluster(t, harness.WithFlags("--unsafe-no-fsync"))
			leader := cluster.Leader()
			i := slices.IndexFunc(cluster.Members, func(m *harness.Member) bool { return (m == leader) == fault.leader })
			sick, well, endpoints := cluster.Members[i], cluster.Members[(i+1)%3], cluster.Endpoints()
			endpoints[0], endpoints[i] = endpoints[i], endpoints[0]

			r := &replica{Proxy: harness.StartProxy(t, tenantsWhenStale("allow"), endpoints...)}
			r.WaitReady()
			ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
			defer cancel()
			r.f = &fixture{T: t, ctx: ctx, direct: well.Client}
			r.client = harness.Client(t, clientv3.Config{Endpoints: []string{r.URL}})
			r.f.check(r.settled(etcdtest.Put("/t/full/k", limit)))
			r.wantExact()

			var pressing sync.WaitGroup
			press, stop := context.WithCancel(ctx)
			defer pressing.Wait()
			defer stop()
			pressing.Go(func() {
				for n := 0; press.Err() == nil; n++ {
					if _, err := r.client.Do(press, etcdtest.Put(fmt.Sprint("/t/full/", n), 100)); err == nil {
						t.Error("the full tenant grew")
						return
					}
				}
			})

			fault.begin(cluster, sick)
			r.WaitLog("moving to another etcd member")
			r.f.check(r.settled(etcdtest.Put("/t/other/k", 100)))
			r.wantRefused(etcdtest.Put("/t/full/more", 100))
			r.wantExact() // so the follower has moved too
			if n := r.metric("stale_writes_total"); n != 0 {
				t.Errorf("when_stale decided on %d writes", n)
			}
			if n := strings.Count(r.Logs(), "moving to another etcd member"); n != 1 {
				t.Errorf("%d moves, want 1", n)
			}
			r.wantScans("start")
		})
	}
}
