package integration

import (
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sync/errgroup"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/history"
)

// These tests have a configuration of one hard rule, and nothing else.
const (
	oneRule      = `quotas: [{name: t, prefixes: "/t/{tenant}/", mode: hard, max_bytes: 1MiB}]`
	oneRuleLimit = 1 << 20
)

func TestAFullGroupTakesALock(t *testing.T) {
	t.Parallel()
	f := startEtcd(t).startProxy(oneRule)
	f.do(f.proxied, etcdtest.Put("/t/a/data", oneRuleLimit))
	f.refused(etcdtest.Put("/t/a/more", 10))
	f.check(concurrency.NewMutex(f.session(), "/t/a/lock").Lock(f.ctx))
}

func TestABurstThroughProxiesThatKnowNoCount(t *testing.T) {
	t.Parallel()
	const size, writersEach = 50_000, 24 // each proxy's writers could fill the group alone
	for _, proxies := range []int{1, 3, 8} {
		t.Run(fmt.Sprint(proxies), func(t *testing.T) {
			f := startEtcd(t)
			var clients []*clientv3.Client
			for range proxies {
				clients = append(clients, f.startProxy(oneRule).proxied)
			}
			for _, tenant := range []string{"/t/first/", "/t/second/"} {
				var writers errgroup.Group
				for i := range proxies * writersEach {
					writers.Go(func() error {
						if _, err := clients[i%proxies].Do(f.ctx, etcdtest.Put(fmt.Sprint(tenant, i), size)); !etcdtest.IsRefusal(err) {
							return err
						}
						return nil
					})
				}
				f.check(writers.Wait())
				peak := history.Peak(history.Replay(t, f.direct, tenant)).Bytes
				t.Logf("%s held %d%% of its limit", tenant, 100*peak/oneRuleLimit)
				if most := int64(oneRuleLimit + (proxies-1)*size); peak > most || peak <= oneRuleLimit-size {
					t.Errorf("%s held %d bytes, want a full group of at most %d", tenant, peak, most)
				}
				f.check(concurrency.NewMutex(f.session(), tenant+"lock").Lock(f.ctx))
			}
		})
	}
}

func TestAFullGroupsPodIsMarkedUnderAPlainRule(t *testing.T) {
	t.Parallel()
	f := startEtcd(t).startProxy(`quotas: [{name: pods, prefixes: "/registry/pods/{ns}/", mode: hard, max_bytes: 1MiB}]`)
	const pod, running = "/registry/pods/a/p", `{"metadata":{}}`
	f.do(f.proxied, clientv3.OpPut(pod, running), etcdtest.Put("/registry/pods/a/large", oneRuleLimit-len(pod+running)))
	f.refused(etcdtest.Put("/registry/pods/a/another", 100_000))
	f.do(f.proxied, clientv3.OpPut(pod, `{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"}}`))
}
