//go:build e2e

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/history"
)

const (
	busyPrefix = "/t/busy/"
	busyKeys   = 120
	// largestWrite is the size of the largest key that the load writes.
	largestWrite = 1000
	// Without a backoff, the deletes of writers who cannot grow would empty the group.
	backoff = 100 * time.Millisecond
)

// load is writers that keep one tenant at its limit.
type load struct {
	f               *fixture
	stop            func()
	passed, refused atomic.Int64
}

// startLoad deals the writers out to the clients in turn.
func (f *fixture) startLoad(writers int, clients ...*clientv3.Client) *load {
	ctx, cancel := context.WithCancel(f.ctx)
	var running sync.WaitGroup
	l := &load{f: f, stop: func() { cancel(); running.Wait() }}
	f.Cleanup(l.stop)
	for id := range writers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(5, uint64(id)))
			for ctx.Err() == nil {
				op := randomWrite(random)
				switch _, err := clients[id%len(clients)].Do(ctx, op); {
				case err == nil:
					l.passed.Add(1)
				case etcdtest.IsRefusal(err) && !op.IsDelete():
					l.refused.Add(1)
				case status.Code(err) == codes.Unavailable:
					time.Sleep(backoff)
				case ctx.Err() == nil:
					f.Errorf("a writer got %v", err)
					return
				}
			}
		})
	}
	return l
}

// randomWrite creates, resizes, renames or deletes among keys that writers share.
func randomWrite(random *rand.Rand) clientv3.Op {
	n := random.IntN(busyKeys)
	key, other := fmt.Sprint(busyPrefix, n), fmt.Sprint(busyPrefix, (n+1+random.IntN(busyKeys-1))%busyKeys)
	size := 20 + random.IntN(largestWrite-19)
	switch random.IntN(8) {
	case 0, 1:
		return clientv3.OpDelete(key)
	case 2:
		return clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpDelete(key), etcdtest.Put(other, size)}, nil)
	case 3:
		absent := clientv3.Compare(clientv3.ModRevision(key), "=", 0)
		return clientv3.OpTxn([]clientv3.Cmp{absent}, []clientv3.Op{etcdtest.Put(key, size)}, []clientv3.Op{clientv3.OpGet(key)})
	}
	return etcdtest.Put(key, size)
}

// press waits until n more writes have passed, and a quarter as many been refused.
func (l *load) press(n int64) {
	l.f.Helper()
	passed, refused := l.passed.Load()+n, l.refused.Load()+n/4
	etcdtest.Eventually(l.f, "the writers to press on the limit", func() error {
		if p, r := l.passed.Load(), l.refused.Load(); p < passed || r < refused {
			return fmt.Errorf("%d of %d passed and %d of %d were refused", p, passed, r, refused)
		}
		return nil
	})
}

// wantWithin stops the load, and replays etcd's history against bound.
func (l *load) wantWithin(bound int64) {
	l.f.Helper()
	l.stop()
	revisions := history.Replay(l.f, l.f.direct, busyPrefix)
	peak := history.Peak(revisions)
	l.f.Logf("%d passed and %d were refused; the peak of %d revisions is %d bytes, with a bound of %d",
		l.passed.Load(), l.refused.Load(), len(revisions), peak.Bytes, bound)
	if peak.Bytes > bound {
		l.f.Errorf("revision %d is %d bytes past the bound", peak.Revision, peak.Bytes-bound)
	}
}
