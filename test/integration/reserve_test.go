package integration

import (
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"golang.org/x/sync/errgroup"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/history"
)

func (f *fixture) session() *concurrency.Session {
	f.Helper()
	session, err := concurrency.NewSession(f.proxied)
	f.check(err)
	f.Cleanup(session.Orphan)
	return session
}

func TestAFullGroupLocksAndElectsInItsReserve(t *testing.T) {
	f := startEtcd(t).startProxy(`quotas:
- {name: spared, prefixes: "a:", mode: hard, max_bytes: 1000, max_keys: 1, max_write_rate: 1000/h, reserve: 64KiB}
- {name: bare, prefixes: "b:", mode: hard, max_bytes: 1000, reserve: 0}`)
	f.do(f.proxied, etcdtest.Put("a:data", 1000), etcdtest.Put("b:data", 1000))
	f.refused(etcdtest.Put("a:more", 10))
	session := f.session()
	lease, conn := int64(session.Lease()), f.proxied.ActiveConnection()

	for name, take := range map[string]func(key string) error{
		"clientv3's mutex": func(key string) error { return concurrency.NewMutex(session, key).Lock(f.ctx) },
		"clientv3's election": func(key string) error {
			election := concurrency.NewElection(session, key)
			if err := election.Campaign(f.ctx, key); err != nil {
				return err
			}
			return election.Proclaim(f.ctx, "a longer value than before")
		},
		"Lock": func(key string) error {
			_, err := v3lockpb.NewLockClient(conn).Lock(f.ctx, &v3lockpb.LockRequest{Name: []byte(key), Lease: lease})
			return err
		},
		"Lock with no lease": func(key string) error {
			_, err := v3lockpb.NewLockClient(conn).Lock(f.ctx, &v3lockpb.LockRequest{Name: []byte(key)})
			return err
		},
		"Campaign and Proclaim": func(key string) error {
			client := v3electionpb.NewElectionClient(conn)
			won, err := client.Campaign(f.ctx, &v3electionpb.CampaignRequest{Name: []byte(key), Lease: lease})
			if err == nil {
				_, err = client.Proclaim(f.ctx, &v3electionpb.ProclaimRequest{Leader: won.Leader, Value: []byte("leader")})
			}
			return err
		},
	} {
		if err := take("a:" + name); err != nil {
			t.Errorf("%s with a reserve: %v", name, err)
		}
		if err := take("b:" + name); !etcdtest.IsRefusal(err) {
			t.Errorf("%s with no reserve: got %v, want a refusal", name, err)
		}
	}
	f.refused(etcdtest.Put("a:large", 4<<10+1, clientv3.WithLease(session.Lease())))
	f.refused(etcdtest.Put("a:data", 1001, clientv3.WithIgnoreLease()))
}

func TestLeasedKeysStayWithinFloorAndReserve(t *testing.T) {
	const floor, reserve, size = 5000, 2000, 100
	f := startEtcd(t)
	f.do(f.direct, etcdtest.Put("/t/data", floor))
	f.startProxy(fmt.Sprintf("quotas: [{name: t, prefixes: /t/, mode: hard, max_bytes: 1000, reserve: %d}]", reserve))
	leased := clientv3.WithLease(f.session().Lease())

	var writers errgroup.Group
	for writer := range 8 {
		writers.Go(func() error {
			for i := range reserve / size {
				if _, err := f.proxied.Do(f.ctx, etcdtest.Put(fmt.Sprintf("/t/%d/%d", writer, i), size, leased)); err != nil && !etcdtest.IsRefusal(err) {
					return err
				}
			}
			return nil
		})
	}
	f.check(writers.Wait())
	if peak := history.Peak(history.Replay(t, f.direct, "/t/")); peak.Bytes != floor+reserve {
		t.Errorf("the group held at most %d bytes, want exactly %d", peak.Bytes, floor+reserve)
	}
}

func TestTheBrakePacesALeasedKeyOnlyWithAReserve(t *testing.T) {
	for _, reserve := range []int{0, 64 << 10} {
		const quota = 16 << 20
		f := startEtcd(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = quota })
		f.startProxy(fmt.Sprintf("database: {mode: hard, quota: %d, tight_at: 10%%}\nquotas: [{name: t, prefixes: /t/, reserve: %d}]", quota, reserve))
		for range 20 {
			f.do(f.direct, etcdtest.Put("/t/data", 400<<10))
		}
		lease, err := f.direct.Grant(f.ctx, 600)
		f.check(err)
		etcdtest.Eventually(t, "the brake to hold the group back", func() error {
			f.server.Enforcer().Resample(f.ctx)
			if _, err := f.proxied.Do(f.ctx, etcdtest.Put("/t/more", 100)); !etcdtest.IsRefusal(err) {
				return fmt.Errorf("the put ended with %v", err) //nolint:errorlint // err may be nil
			}
			return nil
		})
		leader := etcdtest.Put("/t/leader", 100, clientv3.WithLease(lease.ID))
		if reserve == 0 {
			f.refused(leader)
			continue
		}
		if f.do(f.proxied, leader); f.group("t").Paced != 1 {
			t.Errorf("%d writes were paced, want 1", f.group("t").Paced)
		}
		etcdtest.Eventually(t, "a write to be counted as waiting for the brake", func() error {
			var writes errgroup.Group
			for range 8 {
				writes.Go(func() error { _, err := f.proxied.Do(f.ctx, leader); return err })
			}
			f.check(writes.Wait())
			if q := f.group("t").Load.Queues; q == nil || q[activity.Brake].Waited == 0 {
				return fmt.Errorf("the waits are %+v", q)
			}
			return nil
		})
	}
}
