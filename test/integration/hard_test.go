package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/history"
)

const limit = 20_000

// With reject, not even a machine too busy to keep the ledger fresh excuses an overshoot.
var hardLimit = fmt.Sprintf(`
when_stale: reject
quotas: [{name: a, prefixes: [/a/], mode: hard, max_bytes: %d}]`, limit)

func TestSixtyFourWritersNeverOvershoot(t *testing.T) {
	f := startEtcd(t).startProxy(hardLimit)
	var writers sync.WaitGroup
	var passed, refused, timedOut atomic.Int64
	for id := range uint64(64) {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(1, id))
			for range 50 {
				deadline := etcdtest.Patience
				if id%4 == 0 {
					deadline = time.Millisecond
				}
				ctx, cancel := context.WithTimeout(f.ctx, deadline)
				op := randomWrite(random)
				_, err := f.proxied.Do(ctx, op)
				cancel()
				switch {
				case err == nil:
					passed.Add(1)
				case etcdtest.IsRefusal(err) && !op.IsDelete():
					refused.Add(1)
				case deadline == time.Millisecond:
					timedOut.Add(1)
				case status.Code(err) != codes.Unavailable || op.IsDelete():
					t.Errorf("unexpected error: %v", err)
				}
			}
		})
	}
	writers.Wait()
	etcdtest.Eventually(t, "reservations to end", func() error {
		if h := f.server.Enforcer().Health(); h.Reservations+h.Waiting > 0 {
			return fmt.Errorf("%+v", h)
		}
		return nil
	})

	peak := history.Peak(history.Replay(t, f.direct, "/a/"))
	t.Logf("%d passed, %d refused, %d timed out; peak %+v", passed.Load(), refused.Load(), timedOut.Load(), peak)
	if peak.Bytes > limit {
		t.Fatalf("revision %d is %d bytes over the limit", peak.Revision, peak.Bytes-limit)
	}
	if peak.Bytes < limit*9/10 || refused.Load() == 0 || timedOut.Load() == 0 {
		t.Fatal("the writers did not press on the limit")
	}
	f.do(f.proxied, clientv3.OpDelete("/a/", clientv3.WithPrefix()), etcdtest.Put("/a/whole", limit))
	f.refused(etcdtest.Put("/a/whole", limit+1))
}

// randomWrite creates, resizes, renames or deletes among keys that writers share.
func randomWrite(random *rand.Rand) clientv3.Op {
	n := random.IntN(60)
	key, other := fmt.Sprintf("/a/%02d", n), fmt.Sprintf("/a/%02d", (n+1+random.IntN(59))%60)
	size := 10 + random.IntN(2000)
	exists := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), ">", 0)}
	absent := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", 0)}
	switch random.IntN(10) {
	case 0:
		return clientv3.OpDelete(key)
	case 1, 2:
		return txn(clientv3.OpDelete(key), etcdtest.Put(other, size))
	case 3:
		return clientv3.OpTxn(exists, []clientv3.Op{clientv3.OpDelete(key), etcdtest.Put(other, size)}, []clientv3.Op{etcdtest.Put(key, size)})
	case 4:
		return clientv3.OpTxn(absent, []clientv3.Op{etcdtest.Put(key, size)}, []clientv3.Op{clientv3.OpGet(key)})
	case 5:
		return txn(clientv3.OpTxn(exists, []clientv3.Op{etcdtest.Put(key, size)}, []clientv3.Op{etcdtest.Put(other, size)}))
	}
	return etcdtest.Put(key, size)
}

func TestDeleteThenPutNeedsNoPause(t *testing.T) {
	f := startEtcd(t).startProxy(hardLimit)
	for i := range 100 {
		key := fmt.Sprint("/a/", i)
		switch i % 3 {
		case 0:
			f.do(f.proxied, etcdtest.Put(key, limit), clientv3.OpDelete(key))
		case 1:
			f.do(f.proxied, etcdtest.Put(key, limit))
			f.do(f.direct, clientv3.OpDelete(key))
		case 2:
			lease, err := f.proxied.Grant(f.ctx, 600)
			f.check(err)
			f.do(f.proxied, etcdtest.Put(key, limit, clientv3.WithLease(lease.ID)))
			_, err = f.proxied.Revoke(f.ctx, lease.ID)
			f.check(err)
		}
	}
	if g := f.group("a"); g.Rejected != 0 || g.Bytes != 0 {
		t.Fatalf("group = %+v", g)
	}
}

func TestThereIsAlwaysAWayDown(t *testing.T) {
	f := startEtcd(t)
	f.do(f.direct, etcdtest.Put("/a/1", 3*limit), etcdtest.Put("/a/2", 3*limit))
	f.startProxy(hardLimit)
	f.do(f.proxied,
		etcdtest.Put("/a/1", 3*limit),
		etcdtest.Put("/a/1", 2*limit),
		clientv3.OpPut("/a/1", "", clientv3.WithIgnoreValue()),
		txn(clientv3.OpDelete("/a/1"), etcdtest.Put("/a/3", 2*limit)),
		clientv3.OpDelete("/a/2"))
	before := history.Scan(t, f.direct, "/a/")
	f.refused(etcdtest.Put("/a/2", 3*limit))
	f.refused(etcdtest.Put("/a/3", 2*limit+1))

	reply, err := f.proxied.Txn(f.ctx).If(clientv3.Compare(clientv3.ModRevision("/a/3"), "=", 1)).
		Then(etcdtest.Put("/a/3", 9*limit)).Else(clientv3.OpGet("/a/3")).Commit()
	if err != nil || reply.Succeeded || len(reply.Responses[0].GetResponseRange().Kvs) != 1 {
		t.Fatalf("a failed compare read as %v, %v", reply, err)
	}
	if after := history.Scan(t, f.direct, "/a/"); after != before {
		t.Fatalf("refused writes changed etcd from %+v to %+v", before, after)
	}
	if g := f.group("a"); g.Rejected != 2 {
		t.Fatalf("%d refusals were counted, want the 2 that were delivered", g.Rejected)
	}
}

func TestWarnModeOnlyWatches(t *testing.T) {
	f := startEtcd(t).startProxy(`quotas: [{name: a, prefixes: [/a/], max_bytes: 100}]`)
	f.do(f.proxied, etcdtest.Put("/a/1", 100), clientv3.OpDelete("/a/1"), etcdtest.Put("/a/2", 100), etcdtest.Put("/a/3", 500), etcdtest.Put("/a/3", 400))
	if g := f.group("a"); g.Warned != 1 || g.Rejected != 0 || g.Bytes != 500 {
		t.Fatalf("group = %+v", g)
	}
}
