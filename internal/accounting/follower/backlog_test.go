package follower

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestWhenAScanIsCheaper(t *testing.T) {
	type usage = accounting.Usage
	for _, c := range []struct {
		name string
		backlog
		live usage
		scan bool
	}{
		{"one pass, however wide", backlog{1000, usage{Keys: 1_000_000}}, usage{}, false},
		{"10,000 small revisions", backlog{10_000, usage{Keys: 10_000, Bytes: 40 << 20}}, usage{}, false},
		{"20,000", backlog{20_000, usage{Keys: 20_000}}, usage{Keys: 100_000}, true},
		{"20,000 among a million keys", backlog{20_000, usage{Keys: 20_000}}, usage{Keys: 1_000_000}, false},
		{"100,000 among a million keys", backlog{100_000, usage{Keys: 100_000}}, usage{Keys: 1_000_000}, true},
		{"wide Txns", backlog{5000, usage{Keys: 500_000}}, usage{Keys: 500_000}, true},
		{"large values", backlog{5000, usage{Keys: 5000, Bytes: 1 << 30}}, usage{Keys: 1000}, true},
		{"a bumped revision", backlog{1 << 60, usage{Keys: 1 << 60}}, usage{Keys: 1000}, true},
	} {
		if err := c.check(c.live); (err != nil) != c.scan {
			t.Errorf("%s: check = %v, want a scan: %t", c.name, err, c.scan)
		}
	}
}

// revise makes n revisions.
func revise(t *testing.T, client *clientv3.Client, n int) {
	var writers errgroup.Group
	writers.SetLimit(64)
	for i := range n {
		writers.Go(func() error {
			_, err := client.Put(t.Context(), fmt.Sprint("/revised/", i%500), "v")
			return err
		})
	}
	must(t, writers.Wait())
}

// stopped returns a follower that has built its ledger and stopped.
func stopped(t *testing.T, etcd *etcdtest.Etcd) *rig {
	r := follow(t, Options{Conn: etcdtest.Conn(t, etcd.URL)})
	r.awaitExact(etcd.Client)
	r.stop()
	return r
}

func TestAShortBacklogIsCaughtUpAndALongOneScannedPast(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	var events atomic.Int64
	conn := &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), answered: func(r *reply) {
		if r.kind == watchResponse {
			events.Add(int64(len(r.changes)))
		}
	}}
	r := stopped(t, etcd)
	revise(t, etcd.Client, 2500)
	r = follow(t, Options{Conn: conn, Sink: r.sink})
	r.awaitExact(etcd.Client)
	r.wantReplaced(1)
	r.stop()

	events.Store(0)
	revise(t, etcd.Client, 13_000)
	r = follow(t, Options{Conn: conn, Sink: r.sink})
	r.awaitExact(etcd.Client)
	r.awaitCount("rebuilds_total", string(reasonBacklog), 1)
	if n := events.Load(); n != 0 {
		t.Errorf("etcd was asked for the long backlog, and sent %d events", n)
	}
}

func TestARunningWatchThatIsFarBehindIsScannedPast(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	// A watch that catches up has etcd's revision in its header.
	var behind atomic.Bool
	conn := &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), answered: func(r *reply) {
		if r.kind == watchResponse && behind.Swap(false) {
			r.revision += 50_000
		}
	}}
	r := follow(t, Options{Conn: conn})
	r.awaitExact(etcd.Client)
	behind.Store(true)
	put(t, etcd.Client, "/k", 1)
	r.awaitCount("rebuilds_total", string(reasonBacklog), 1)
	r.awaitExact(etcd.Client)
}

func TestABacklogThatEtcdFailsToSendIsAskedForOnce(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(conn *faultyConn, watches *atomic.Int64){
		"too large": func(conn *faultyConn, _ *atomic.Int64) {
			conn.fail = func(r *reply) error {
				if r.kind == watchResponse && len(r.changes) > 0 {
					return status.Error(codes.ResourceExhausted, "grpc: received message larger than max")
				}
				return nil
			}
		},
		"never sent": func(conn *faultyConn, _ *atomic.Int64) {
			conn.drop = func(r *reply) bool { return r.kind == watchResponse && !r.created }
		},
		"etcd too busy to answer": func(conn *faultyConn, watches *atomic.Int64) {
			var failed atomic.Bool
			conn.fail = func(r *reply) error {
				if r.kind == rangeResponse && watches.Load() == 1 && !failed.Swap(true) {
					return status.FromContextError(context.DeadlineExceeded).Err()
				}
				return nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd := etcdtest.Start(t)
			r := stopped(t, etcd)
			fill(t, etcd.Client, "/k/", 300, 10)
			var watches atomic.Int64
			conn := &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), answered: func(r *reply) {
				if r.created {
					watches.Add(1)
				}
			}}
			fault(conn, &watches)
			r = follow(t, Options{Conn: conn, Sink: r.sink})
			r.awaitCount("rebuilds_total", string(reasonBacklog), 1)
			r.awaitExact(etcd.Client)
			if n := watches.Load(); n != 2 {
				t.Errorf("opened %d watches, want one for the backlog and one for the scan", n)
			}
		})
	}
}

func TestAStarvedWatchSoonGivesWayToAScan(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	r := stopped(t, etcd)
	fill(t, etcd.Client, "/k/", 300, 10)
	var watches, heads atomic.Int64
	r = follow(t, Options{Sink: r.sink, Conn: &faultyConn{
		ClientConnInterface: etcdtest.Conn(t, etcd.URL),
		drop:                func(r *reply) bool { return r.kind == watchResponse && !r.created },
		answered: func(r *reply) {
			if r.created {
				watches.Add(1)
			} else if watches.Load() == 1 && r.kind == rangeResponse && r.count == 0 && len(r.changes) == 0 {
				heads.Add(1)
			}
		},
	}})
	r.awaitCount("rebuilds_total", string(reasonBacklog), 1)
	// Each probe reads the head, and so do the steps on either side.
	if n := heads.Load(); n < starvedProbes || n >= stalledProbes {
		t.Errorf("read the head %d times before it gave the watch up, want little more than %d", n, starvedProbes)
	}
}
