//go:build e2e

package faults

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// Each of the other two replicas may add the larger of 1% of the limit and one write.
const boundOfThree = limit + 2*max(limit/100, largestWrite)

func (f *fixture) startThree() (replicas []*replica, clients []*clientv3.Client) {
	f.Helper()
	for range 3 {
		r := f.startProxy("replicas: 3" + tenants)
		replicas, clients = append(replicas, r), append(clients, r.client)
	}
	return replicas, clients
}

func TestThreeReplicasStayWithinTheBound(t *testing.T) {
	f := start(t)
	replicas, clients := f.startThree()
	l := f.startLoad(64, clients...)
	l.press(1000)

	// The replica that is held back remembers an empty group, which another fills.
	l.wantWithin(boundOfThree)
	for _, r := range replicas {
		r.awaitIdle()
	}
	f.do(f.direct, clientv3.OpDelete(busyPrefix, clientv3.WithPrefix()))
	late := replicas[0]
	late.wantExact()
	late.link.HoldWatch()
	f.check(replicas[1].settled(etcdtest.Put(busyPrefix+"ballast", limit)))
	l = f.startLoad(64, clients...)
	late.awaitMetric(100, "stale_writes_total", "action", "rejected")
	f.do(clients[1], clientv3.OpDelete(busyPrefix+"ballast"))
	l.press(500)
	late.link.Resume()
	late.wantExact()
	l.press(500)

	l.wantWithin(boundOfThree)
	for _, r := range replicas {
		r.wantExact()
	}
}

func TestRollingRestartLosesNoEvent(t *testing.T) {
	f := start(t)
	replicas, _ := f.startThree()
	var urls []string
	for _, r := range replicas {
		urls = append(urls, r.URL)
	}
	client := harness.Client(t, clientv3.Config{Endpoints: urls})
	last := f.head()
	events := client.Watch(f.ctx, busyPrefix, clientv3.WithPrefix(), clientv3.WithRev(last+1))
	l := f.startLoad(16, client)

	// Only the load writes, so every revision has an event.
	readToHead := func() {
		t.Helper()
		for head := f.head(); last < head; {
			batch, open := <-events
			if !open || batch.Err() != nil {
				t.Fatalf("the watch ended at revision %d: %v", last, batch.Err())
			}
			for i, event := range batch.Events {
				revision := event.Kv.ModRevision
				if revision != last+1 && (i == 0 || revision != last) {
					t.Fatalf("the watch went from revision %d to %d", last, revision)
				}
				last = revision
			}
		}
	}
	for _, r := range replicas {
		l.press(100)
		readToHead()
		r.stop()
		l.press(100)
		r.restart()
		r.wantScans()
	}
	l.wantWithin(boundOfThree)
	readToHead()
	for _, r := range replicas {
		r.wantExact()
	}
}
