//go:build e2e

package faults

import (
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

const (
	widePrefix = "/wide/"
	// longBacklog is more revisions than a small ledger catches up on.
	longBacklog = 13_000
)

// fillWide writes keys with names of 100 bytes straight to etcd, in no group.
func (f *fixture) fillWide(revisions, keysEach int, options ...clientv3.OpOption) {
	f.Helper()
	var writers errgroup.Group
	writers.SetLimit(64)
	for revision := range revisions {
		writers.Go(func() error {
			var puts []clientv3.Op
			for i := range keysEach {
				puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%094d", widePrefix, revision*keysEach+i), "v", options...))
			}
			_, err := f.direct.Txn(f.ctx).Then(puts...).Commit()
			return err
		})
	}
	f.check(writers.Wait())
}

func TestLimitsHoldThroughAWideDelete(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"delete", "revoke"} {
		t.Run(how, func(t *testing.T) {
			f := start(t)
			lease, err := f.direct.Grant(f.ctx, 600)
			f.check(err)
			f.fillWide(250, 100, clientv3.WithLease(lease.ID))
			// On a busy machine the delete makes the ledger stale, and the limit must hold then too.
			r := f.startProxy(tenantsWhenStale("estimate"))
			l := f.startLoad(8, r.client)
			l.press(100)
			if how == "delete" {
				f.do(r.client, clientv3.OpDelete(widePrefix, clientv3.WithPrefix()))
			} else {
				_, err = r.client.Revoke(f.ctx, lease.ID)
				f.check(err)
			}
			r.wantExact()
			l.press(100)
			l.wantWithin(limit)
			r.wantScans("start")
		})
	}
}

func TestRestartAfterManyWrites(t *testing.T) {
	f := start(t)
	f.fill("old", 50, 100)
	r := f.startProxy(tenants)
	r.stop()

	f.fillWide(800, 100)
	r.restart()
	r.wantExact()
	r.wantScans()
	r.stop()

	f.fillWide(longBacklog, 1)
	f.fill("new", 20, 250)
	r.restart()
	r.wantExact()
	r.wantScans("backlog")
	r.wantEnforced()
}

func TestAWatchFarBehindGivesWayToAScan(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"link cut", "proxy paused"} {
		t.Run(how, func(t *testing.T) {
			f := start(t)
			r := f.startProxy(tenants)
			begin, end := r.link.Cut, r.link.Resume
			if how == "proxy paused" {
				begin, end = r.Freeze, r.Thaw
			}
			begin()
			// More than etcd and the connection buffer, so that the watch falls behind.
			for range 600 {
				f.do(f.direct, etcdtest.Put("/churn", 16<<10))
			}
			f.fillWide(longBacklog+1000, 1)
			f.fill("new", 20, 250)
			end()
			r.wantExact()
			r.wantScans("start", "backlog")
			r.wantEnforced()
		})
	}
}
